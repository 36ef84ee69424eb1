"""Runs the examples of the pages on restores and retention."""

import re
import shlex
import sys
from types import SimpleNamespace

import pytest
from django.core.management import CommandError
from django.db import connection, models
from django.test.utils import isolate_apps

from reconcile import signals
from reconcile.db import clock as engine_clock
from reconcile.models import OperationRecord
from tests.manual import examples, page
from tests.support import stage_of

BUYER = "buyer@example.com"
DAY = 86_400


def commands(name):
    found = re.findall(r"`reconcile ([^`]+)`", page(name))
    return [shlex.split(line) for line in found]


def test_the_commands_for_a_restore_a_move_and_a_copy(notice, clock, backups, command, configure):
    declare, confirm, status, moved, copied = commands("restores.md")
    operation, account = notice()
    record, began = operation.start("forgotten"), engine_clock.now()
    backups.take()
    clock.settle()
    backups.restore()
    command(*declare)
    with pytest.raises(CommandError, match="held"):
        command(*status)
    command(*[word.replace("2026-03-01T02:00Z", f"{began:%Y-%m-%dT%H:%MZ}") for word in confirm])
    clock.settle()
    assert (stage_of(record).state, len(account.effects())) == ("done", 1)

    command(*declare)
    assert "No work was put in doubt" in command(*moved)
    assert moved in commands("production.md")
    configure(ENVIRONMENT="staging")
    assert "1 copied stages" in command(*copied)
    assert "No restore is waiting" in command(*status)


def test_the_example_ages_erase_and_then_purge(notice, clock, command, configure):
    exec(examples("retention.md")[0], names := {})
    configure(**names["RECONCILE"])
    prune = commands("retention.md")[0]
    notice()[0].run("k")
    clock.sleep(181 * DAY)
    assert "1 operations erased\n0 operations purged" in command(*prune)
    clock.sleep(550 * DAY)
    assert "1 operations purged" in command(*prune)


def test_each_example_erases_what_the_page_says_and_only_with_yes(notice, clock, command, django_user_model):
    _, by_key, by_value, by_field, by_user = commands("retention.md")
    operation, _ = notice()
    inputs = {"order-42": {}, "nested": {"customer": {"email": BUYER}}, "flat": {"to": BUYER}, "other": {}}
    whole = [operation.run(key, input) for key, input in inputs.items()]
    for example in (by_key, by_field, by_value):
        assert "1 operations would be erased" in command(*example)
        command(*example, "--yes")
        del whole[0]
        assert list(OperationRecord.objects.filter(erased_at=None).order_by("id")) == whole
    user = django_user_model.objects.create_user("former-colleague")
    assert f"erased-{user.pk}" in command(*by_user, "--yes")


@pytest.fixture
def letters(transactional_db, monkeypatch):
    with isolate_apps("tests.host"):

        class Letter(models.Model):
            key, email = models.TextField(), models.TextField()

            class Meta:
                app_label = "host"

    monkeypatch.setitem(sys.modules, "shop.models", SimpleNamespace(Letter=Letter))
    with connection.schema_editor() as editor:
        editor.create_model(Letter)
    exec(examples("retention.md")[1], names := {})
    yield Letter.objects
    signals.operations_erased.disconnect(names["drop_letters"])
    signals.value_sought.disconnect(names["find_letters"])
    with connection.schema_editor() as editor:
        editor.delete_model(Letter)


def test_the_example_receivers_erase_the_hosts_own_rows(letters, notice, command):
    notice(name="receipt")[0].run("sent", {"to": BUYER})
    for key, email in [("sent", ""), ("unsent", BUYER), ("other", "other@example.com")]:
        letters.create(key=key, email=email)
    assert "Also to be erased: 1 letters." in command("erase", "--value", BUYER)
    assert letters.count() == 3
    command("erase", "--value", BUYER, "--yes")
    assert letters.get().key == "other"
