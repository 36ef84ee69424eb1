import pytest
from django.template import Template
from django.test import Client

from tests.browser import browser  # noqa: F401
from tests.console.world import World


@pytest.fixture(autouse=True)
def _templates_not_recorded(monkeypatch):
    """Django's test client copies the context of every table cell. No test here reads `response.context`."""
    monkeypatch.setattr(Template, "_render", lambda template, context: template.nodelist.render(context))


@pytest.fixture
def world(new_account, clock):
    return World(new_account, clock)


@pytest.fixture
def client_of(world):
    """`client_of(role)` is signed in. None is signed out."""

    def make(role):
        client = Client()
        if role:
            client.force_login(world.users[role])
        return client

    return make
