import itertools

import pytest

from reconcile.access import roles
from reconcile.models.access import Profile
from tests.browser import browser  # noqa: F401
from tests.statements.files import Read
from tests.statements.shop import Shop


@pytest.fixture
def save(tmp_path):
    numbers = itertools.count(1)

    def save(content):
        path = tmp_path / f"statement-{next(numbers)}.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def read(save):
    return lambda content, **options: Read(save(content), **options)


@pytest.fixture
def shop(notice, clock, configure, save, request):
    configure(ENVIRONMENT="staging")
    money = {"amount": "amount", "currency": "currency"}
    promises = getattr(request, "param", {})
    operation, account = notice(
        "neither", name="refunds", stage=money, operation={"team": "payments"}, **promises
    )
    return Shop(operation, account, clock, save)


@pytest.fixture
def sell(shop, notice):
    """Turns the shop to a new operation and provider, and gives a function that applies rows to it."""

    def declare(kind="neither", name="pay", stage=None, **options):
        money = {"amount": "amount", "currency": "currency"}
        shop.operation, shop.account = notice(kind, name=name, stage=money | (stage or {}), **options)
        shop.provider = name
        return shop.apply

    return declare


@pytest.fixture
def operator(person):
    return person("operator")


@pytest.fixture
def person(django_user_model):
    def make(name, *given, tenants=None):
        user = django_user_model.objects.create_user(name)
        roles.give(user, *given or [name])
        Profile.objects.update_or_create(user=user, defaults={"tenants": tenants})
        return django_user_model.objects.get(pk=user.pk)

    return make
