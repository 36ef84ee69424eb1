"""Database settings under which a marker could be lost."""

import pytest
from django.conf import settings

from reconcile import checks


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
