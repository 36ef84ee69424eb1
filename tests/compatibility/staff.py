"""What a host's web process and its people do during a deploy. Either release can run this file."""

import io
import sys
from importlib import import_module
from importlib.util import find_spec

import django
from django.core.management import call_command
from django.test import Client

import reconcile
from reconcile.testing.sandbox import Account


def module(today, released):
    """These are not public, and the release has them at other paths."""
    return import_module(f"reconcile.{today if find_spec('reconcile.core') else released}")


registry = module("core.registry", "registry")


def person(role):
    from django.contrib.auth.models import User

    roles = module("access.roles", "cases.roles")
    return roles.give(User.objects.get_or_create(username=role)[0], role)


def where():
    print(reconcile.__file__)


def start(prefix, count, *names):
    for name in names:
        for number in range(int(count)):
            registry.operations[name, 1].start(f"{prefix}-{number}", {"work": f"{prefix}-{number}"})


def propose():
    """What is called safe is redone on trust. Otherwise the operator asks the provider what happened."""
    from reconcile.errors import Refused
    from reconcile.models import Stage

    proposals = module("proposals.proposing", "cases.proposals")
    selection = module("proposals.preview", "cases.selection")
    operator = person("operator")
    for stage in Stage.objects.filter(state__in=["unknown", "missing", "failed"]).exclude(concern=""):
        preview = selection.preview(operator, [stage.id])
        if not preview.items:
            continue
        happened = Account(registry.providers[stage.provider].base_url).effects(stage.reference)
        try:
            if preview.risk == "safe" or not happened:
                proposals.propose(operator, [stage.id], digest=preview.digest)
            else:
                proposals.propose(operator, [stage.id], "record", {"outcome": "done"}, "It is on their page.")
        except Refused as refusal:  # A worker has learnt something since the preview.
            print(refusal)


def approve():
    from reconcile.errors import Refused

    approvals = module("proposals.approvals", "cases.approvals")
    approver = person("approver")
    for proposal in approvals.inbox(approver):
        try:
            approvals.approve(approver, proposal, proposal.digest, "may duplicate")
        except Refused as refusal:
            print(refusal)


def read():
    """Opens the lists, and the page of everything that needs a person."""
    from reconcile.models.cases import Case
    from reconcile.models.proposals import Proposal

    call_command("reconcile", "list", "--json", stdout=io.StringIO())
    client = Client()
    client.force_login(person("operator"))
    cases = Case.objects.open()
    pages = ["", "queue/", "incidents/", "approvals/", "operations/", "providers/"]
    pages += {f"operations/{case.operation_id}/" for case in cases}
    pages += {f"incidents/{case.incident_id}/" for case in cases}
    pages += [f"approvals/{each.id}/" for each in Proposal.objects.filter(state="pending")]
    for page in pages:
        assert client.get(f"/ops/{page}").status_code == 200, page


if __name__ == "__main__":
    django.setup()
    for task in sys.argv[1:]:
        name, *arguments = task.split()
        globals()[name](*arguments)
