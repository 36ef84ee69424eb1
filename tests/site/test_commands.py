"""The `reconcile` program and its configuration."""

import json
import re
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.management import CommandError, call_command

from reconcile.commands import SUBCOMMANDS
from reconcile.site.apps import SiteConfig
from reconcile.site.configuration import site_settings
from reconcile.site.environment import NAMES, Environment
from tests.manual import examples, page
from tests.site.running import PROGRAM, environment, run


def settings_from(folder, **environ):
    return site_settings(Environment({"RECONCILE_DATA": str(folder), **environ}))


@pytest.mark.sqlite
def test_help_and_reading_a_statement_need_no_set_up_and_leave_no_files(tmp_path):
    broken = {"DATABASE_URL": "nonsense", "RECONCILE": "{"}
    listing = run(tmp_path, **broken)
    assert (listing.returncode, listing.stderr) == (0, "")
    assert all(name in listing.stdout for name in ("demo", "serve", "worker", "first-user", "migrate"))
    read = run(tmp_path, "statement", "read", settings.ROOT / "tests/statements/samples/plain.csv", **broken)
    assert (read.returncode, {"amount" in json.loads(line) for line in read.stdout.splitlines()}) == (
        0,
        {True},
    )
    assert "invalid choice: 'wroker'" in run(tmp_path, "wroker").stderr
    assert list(tmp_path.iterdir()) == []


def test_commands_that_start_together_set_an_empty_database_up_once(tmp_path, database):
    options = {"cwd": tmp_path, "env": environment(**database), "text": True}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    both = [
        subprocess.Popen([*PROGRAM, *each], **options, **pipes)
        for each in (["first-user"], ["list", "--json"])
    ]
    (created, first_errors), (listed, second_errors) = (each.communicate() for each in both)
    assert (first_errors, second_errors, json.loads(listed)) == ("", "", [])
    assert re.search(r"Password: \S{20}", created)


def test_there_is_only_one_first_user(db):
    call_command("reconcile", "first-user")
    with pytest.raises(CommandError, match="administrator already"):
        call_command("reconcile", "first-user", "second")


@pytest.mark.parametrize("name", SUBCOMMANDS)
def test_every_subcommand_in_the_table_loads_and_has_help(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        call_command("reconcile", name, "--help")
    assert SUBCOMMANDS[name].help[:30] in capsys.readouterr().out


@pytest.mark.sqlite
def test_a_database_that_is_in_use_is_never_migrated_unasked(tmp_path):
    with closing(sqlite3.connect(tmp_path / "db.sqlite3")) as database:
        database.execute("CREATE TABLE theirs (id integer)")
    refused = run(tmp_path, "list", RECONCILE_DATA=str(tmp_path))
    assert (refused.returncode, "Run: reconcile migrate" in refused.stderr) == (1, True)


@pytest.mark.sqlite
def test_the_manuals_settings_file_loads_the_users_stages_and_check_deploy_is_clean(tmp_path):
    (tmp_path / "site.toml").write_text(*examples("site.md", "toml"))
    (tmp_path / "shop_stages.py").write_text("open('imported', 'w').close()\n")
    manage = [sys.executable, str(settings.ROOT / "manage.py")]
    checked = run(tmp_path, "check", "--deploy", program=manage, RECONCILE_CONFIG="site.toml")
    assert (checked.stdout, checked.stderr) == ("System check identified no issues (0 silenced).\n", "")
    assert (tmp_path / "imported").exists()


@pytest.mark.sqlite
@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"RECONCILE_STAGES": "no.stages"}, "RECONCILE_STAGES names 'no.stages': No module named 'no'."),
        ({"RECONCILE_APPS": "json.Config"}, "Check RECONCILE_APPS"),
        ({"OPERATIONS": '{"MAIL": {"base_url": "mail"}}'}, "'mail': base_url must begin"),
        ({"DATABASE_URL": "sqlite:///notes.txt"}, "The database cannot be used: file is not a database"),
    ],
)
def test_a_mistake_in_the_configuration_is_one_line_with_no_traceback(tmp_path, given, message):
    (tmp_path / "notes.txt").write_text("These are notes, and no database.")
    refused = run(tmp_path, "migrate", **given)
    (line,) = refused.stderr.splitlines()
    assert refused.returncode == 1 and line.startswith("reconcile: ") and message in line


def test_a_file_in_place_of_a_module_of_stages_is_refused(settings):
    settings.SITE_STAGES = ["./stages.py"]
    with pytest.raises(ImproperlyConfigured, match=r"and not the file './stages\.py'"):
        SiteConfig.create("reconcile.site").ready()


def test_the_secret_key_is_generated_once_and_kept_private(tmp_path):
    first, again, other = (settings_from(tmp_path / name)["SECRET_KEY"] for name in "aab")
    assert first == again != other
    assert [(each.name, each.stat().st_mode & 0o777) for each in (tmp_path / "a").iterdir()] == [
        ("secret_key", 0o600)
    ]


def test_with_its_own_key_and_postgresql_the_site_needs_no_data_folder(tmp_path):
    found = settings_from(
        tmp_path / "none", RECONCILE_SECRET_KEY="k", DATABASE_URL="postgres://app@localhost/shop"
    )
    assert (found["DATABASES"]["default"]["NAME"], list(tmp_path.iterdir())) == ("shop", [])


def test_variables_are_laid_over_the_file(tmp_path):
    text = 'RECONCILE_APPS = ["a", "b"]\nRECONCILE_ENVIRONMENT = "test"\n[OPERATIONS.MAIL]\nattempts = 2\n'
    (tmp_path / "settings.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    found = settings_from(tmp_path, RECONCILE_ENVIRONMENT="staging", OPERATIONS='{"MAIL": {"rate": "5/s"}}')
    assert found["OPERATIONS"] == {"MAIL": {"attempts": 2, "rate": "5/s"}}
    assert (found["RECONCILE"], found["INSTALLED_APPS"][-2:]) == ({"ENVIRONMENT": "staging"}, ["a", "b"])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"DATABASE_URL": "mysql://app:hunter22@localhost/shop"}, "must begin with postgres://"),
        ({"DATABASE_URL": "postgres://app:hunter22/x@localhost/shop"}, "Percent-encode"),
        ({"RECONCILE": "{THREADS: 4}"}, "RECONCILE is not JSON"),
        ({"OPERATIONS": "[]"}, "must be a JSON object"),
        ({"RECONCILE_URL": "example.com"}, "a scheme and a host"),
        ({"RECONCILE_URL": "https://app:hunter22@example.com"}, "a scheme and a host"),
        ({"RECONCILE_URL": "https://[::1"}, "RECONCILE_URL has a host or a port"),
        ({"RECONCILE_URL": "https://example.com:https"}, "RECONCILE_URL has a host or a port"),
        ({"DATABASE_URL": "sqlite://"}, "names no file"),
        ({"EMAIL_USE_TLS": "1", "EMAIL_USE_SSL": "1"}, "not both"),
        ({"RECONCILE_PROXIES": "one"}, "whole number"),
        ({"RECONCILE_TIME_ZONE": "Mars"}, "such as Europe/Berlin"),
        ({"EMAIL_USE_TLS": "maybe"}, "true or false"),
        ({"RECONCILE_LOG_LEVEL": "loud"}, "debug, info"),
        ({"RECONCILE_CONFIG": "nowhere.toml"}, "cannot be read"),
        ({"OIDC_ISSUER": "https://id.example.com"}, "OIDC_CLIENT_ID"),
    ],
)
def test_a_bad_setting_is_refused_by_name_without_repeating_a_secret(given, message, tmp_path):
    with pytest.raises(ImproperlyConfigured, match=message) as refusal:
        settings_from(tmp_path, **given)
    assert "hunter22" not in str(refusal.value)


def test_a_misspelt_name_in_the_file_is_refused_with_the_right_one(tmp_path):
    (tmp_path / "settings.toml").write_text('database_url = "sqlite:///x"')
    with pytest.raises(ImproperlyConfigured, match="Did you mean 'DATABASE_URL'"):
        settings_from(tmp_path)


def test_the_manual_names_every_setting():
    settings_page = page("settings.md")
    assert [name for name in NAMES if f"`{name}`" not in settings_page] == []
