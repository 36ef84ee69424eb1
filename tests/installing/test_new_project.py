"""The first example, in a project that has the apps, the URLs and no other setting.

The project also has an app named `operations`, as the example in our wheel is.
"""

import json

import pytest

from tests.installing.projects import APPS, Project
from tests.support import wait_for

EXAMPLE = (APPS / "plain/example.txt").read_text()
OWN_OPERATIONS = (
    "from reconcile import Operation\nOperation('stocktake').stage(lambda call: None, name='count')"
)


@pytest.fixture(scope="module")
def mailer(sandbox):
    return sandbox.account("new-project")


@pytest.fixture(scope="module")
def project(tmp_path_factory, mailer):
    with Project(tmp_path_factory.mktemp("plain")) as made:
        made.create()
        made.append(
            "config/settings.py", 'INSTALLED_APPS += ["django_tables2", "reconcile", "shop", "operations"]'
        )
        made.append(
            "config/urls.py",
            'from django.urls import include\nurlpatterns += [path("", include("reconcile.urls"))]',
        )
        made.append("shop/__init__.py", "")
        made.append("operations/__init__.py", "")
        made.append("operations/stages.py", OWN_OPERATIONS)
        made.append(
            "shop/stages.py", EXAMPLE.partition("# anywhere")[0].replace("https://mail.example", mailer.url)
        )
        made.use_the_runs_database()
        made.manage("migrate")
        yield made


def place_order(project, number):
    project.shell(
        "from types import SimpleNamespace\nfrom shop.stages import receipt\n"
        f"order = SimpleNamespace(id={number}, email='buyer-{number}@example.com')\n"
        f"# anywhere{EXAMPLE.partition('# anywhere')[2]}"
    )


def show(project, number):
    listed = json.loads(project.manage("reconcile", "list", "--json"))
    return next(each for each in listed if each["key"] == f"order-{number}")


def test_the_project_passes_its_checks_and_needs_no_migration_of_its_own(project):
    project.manage("check", "--fail-level", "WARNING")
    project.manage("makemigrations", "--check", "--dry-run")


@pytest.mark.parametrize("program", [["python", "manage.py", "reconcile"], ["reconcile"]])
@pytest.mark.long
def test_the_projects_own_app_named_operations_is_used_and_not_our_example(project, program):
    create = ["token", "create", "t", "--scope", "read", "--operation", "refund"]
    refused = project.run("env", "DJANGO_SETTINGS_MODULE=config.settings", *program, *create, check=False)
    assert "Declared: receipt, stocktake." in refused.stderr


def test_a_project_starts_without_the_libraries_that_only_toml_files_and_statements_need(project):
    loaded = "import sys; print({'pydantic', 'charset_normalizer', 'openpyxl'} & set(sys.modules))"
    assert project.shell(loaded) == "set()"


def test_the_example_is_sent_by_a_sweep_from_cron(project, mailer):
    place_order(project, 1)
    assert mailer.effects() == []
    project.manage("reconcile", "sweep")
    assert [each["body"]["to"] for each in mailer.effects()] == ["buyer-1@example.com"]


@pytest.mark.long
def test_job_4_the_example_survives_a_lost_reply_under_a_worker_with_no_q_cluster(project, mailer):
    def requests():
        return [each for each in mailer.requests() if each["ref"] == sent["ref"] and each["status"] == 200]

    mailer.script("drop_reply", match="buyer-2")
    project.start("worker", "python", "manage.py", "reconcile", "worker")
    place_order(project, 2)
    sent = wait_for(
        lambda: next((each for each in mailer.effects() if "buyer-2" in each["body"]["to"]), None)
    )
    wait_for(requests, "the lookup")
    shown = wait_for(lambda: (shown := show(project, 2))["status"] == "done" and shown)
    assert (shown["tenant"], shown["stages"]["notify"]["reference"]) == ("acme", sent["ref"])
    assert sum("buyer-2" in each["body"]["to"] for each in mailer.effects()) == 1
