"""A case and its repair in a project with its own user model. Prints owner, approver and status."""

import os
import sys

import dj_database_url
import django
from django.conf import settings
from django.db import connection

database = dj_database_url.config(default=f"sqlite:///{sys.argv[1]}/db.sqlite3")
database["TEST"] = {
    "NAME": f"{sys.argv[1]}/test.sqlite3" if "sqlite" in database["ENGINE"] else f"uuid_{os.getpid()}"
}
settings.configure(
    DATABASES={"default": database},
    INSTALLED_APPS=[
        "reconcile",
        "django.contrib.auth",
        "django.contrib.contenttypes",
        "tests.access.uuid_host",
    ],
    MIGRATION_MODULES=dict.fromkeys(["reconcile", "auth", "contenttypes"]),
    AUTH_USER_MODEL="uuid_host.Member",
    USE_TZ=True,
)
django.setup()


def main():
    from django.contrib.auth.models import Group

    from reconcile import Absent, Done, Operation
    from reconcile.cases import reports, teams, triage
    from reconcile.proposals import approvals, proposing
    from reconcile.worker import inline, tasks
    from tests.access.uuid_host.models import Member

    operator, approver = (
        Member.objects.create(address=f"{role}@example.com") for role in ("operator", "approver")
    )
    operator.groups.add(Group.objects.get(name="operator"))
    approver.groups.add(Group.objects.get(name="approver"))
    operation = Operation("books")
    operation.stage(lambda call: Done(), name="enter").lookup(lambda call: Absent())
    record = operation.adopt("k")
    inline.run_due(record.id)
    tasks.run()
    print(reports.describe([record])[0]["stages"]["enter"]["case"]["owner"])
    teams.set_up("operations", on_call=operator)
    triage.assign(operator, record.cases.all(), operator)
    proposal = approvals.approve(approver, proposing.submit(operator, proposing.open_for(record).get()))
    inline.run_due(record.id)
    print(proposal.approvals.get().approver_name, operation.get("k").status)


original = connection.settings_dict["NAME"]
connection.creation.create_test_db(verbosity=0, serialize=False)
try:
    main()
finally:
    connection.creation.destroy_test_db(original, verbosity=0)
