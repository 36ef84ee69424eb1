"""The system checks: their ids, wrong options, and database settings under which a marker could be lost."""

import re

import pytest
from django.conf import settings
from django.contrib.auth import authenticate, get_user_model
from django.contrib.auth.backends import BaseBackend
from django.core.checks import run_checks
from django.core.exceptions import ImproperlyConfigured

from reconcile import checks, conf, startup
from reconcile.access import roles
from tests.manual import page

MANUAL = page("checks.md")


@pytest.mark.parametrize(
    ("vendor", "given", "expected"),
    [
        ("sqlite", {"OPTIONS": {"init_command": "PRAGMA synchronous = FULL"}}, []),
        ("mysql", {}, ["E003"]),
        ("sqlite", {"AUTOCOMMIT": False}, ["E005"]),
        ("sqlite", {"OPTIONS": {"transaction_mode": "DEFERRED"}}, ["E006"]),
        ("sqlite", {"OPTIONS": {"init_command": "PRAGMA synchronous = OFF"}}, ["E007"]),
        ("sqlite", {"OPTIONS": {"init_command": "pragma synchronous=0;"}}, ["E007"]),
        ("postgresql", {"OPTIONS": {"isolation_level": 2}}, []),
        ("postgresql", {"OPTIONS": {"isolation_level": 4}}, ["E008"]),
    ],
)
def test_each_unsafe_database_setting_is_an_error(monkeypatch, vendor, given, expected):
    with monkeypatch.context() as patch:
        patch.setattr(checks, "connections", {"default": type("Wrapper", (), {"vendor": vendor})})
        patch.setitem(settings.DATABASES, "default", given)
        found = [each.id.removeprefix("reconcile.") for each in checks.check() if each.is_serious()]
    assert found == expected


def test_each_id_belongs_to_one_check_and_is_in_the_manual():
    source = "".join(each.read_text() for each in (settings.ROOT / "reconcile").rglob("*.py"))
    ids = sorted(re.findall(r'"reconcile\.([EW]\d{3})"', source))
    assert ids == sorted(set(ids))
    assert ids == sorted(re.findall(r"`([EW]\d{3})`", MANUAL))


@pytest.mark.parametrize("section", [each for each in conf.SECTIONS if each != "API"])
def test_a_wrong_option_in_any_section_is_the_error_that_the_manual_names(section, configure):
    configure(**{section: {"NO_SUCH": 1}})
    (error,) = (each for each in run_checks(tags=["reconcile"]) if each.is_serious())
    assert error.msg == f"RECONCILE[\"{section}\"] has no option 'NO_SUCH'."
    assert re.search(rf"`{error.id.removeprefix('reconcile.')}`.*`{section}`", MANUAL)


def test_a_wrong_api_option_stops_the_start_since_its_operations_could_not_be_declared(
    configure, monkeypatch
):
    configure(API={"NO_SUCH": 1})
    with pytest.raises(ImproperlyConfigured, match=r"API.*NO_SUCH"):
        startup.declare_operations()


@pytest.mark.parametrize(
    ("section", "option", "value"),
    [("WEBHOOKS", "MAX_BYTES", 0), ("WEBHOOKS", "MATCH_FOR", -1), ("STATEMENTS", "KEEP_FOR", 1e12)],
)
def test_a_limit_that_cannot_work_is_an_error(section, option, value, configure):
    configure(**{section: {option: value}})
    assert [option in each.msg for each in run_checks(tags=["reconcile"]) if each.is_serious()] == [True]


def test_a_setting_that_is_not_a_dict_is_named_whichever_section_is_read_first(settings):
    settings.RECONCILE = "production"
    with pytest.raises(ImproperlyConfigured, match="RECONCILE must be a dict, not str"):
        conf.api()


def test_without_a_model_backend_a_check_says_why_roles_fail_and_its_advice_works(
    settings, client, db, django_user_model
):
    def opens_and_warnings():
        client.force_login(user, settings.AUTHENTICATION_BACKENDS[0])
        return client.get("/ops/").status_code, [
            each for each in checks.check() if each.id == "reconcile.W021"
        ]

    user = roles.give(django_user_model.objects.create_user("ann", password="secret"), "operator")
    settings.AUTHENTICATION_BACKENDS = [f"{__name__}.OwnBackend"]
    status, [warning] = opens_and_warnings()
    assert status == 403
    settings.AUTHENTICATION_BACKENDS += [re.search(r'"(.+?)"', warning.hint)[1]]
    assert opens_and_warnings() == (200, [])
    assert authenticate(username="ann", password="secret") is None


class OwnBackend(BaseBackend):
    def get_user(self, user_id):
        return get_user_model().objects.get(pk=user_id)
