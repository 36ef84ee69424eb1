"""An account whose work is held has one case, which closes by itself when the work goes on."""

from collections.abc import Iterator
from datetime import datetime

from django.db import transaction
from django.db.models import F, Max, Min, Q, QuerySet

from reconcile.cases import findings, routing
from reconcile.core import reasons
from reconcile.core.definitions.accounts import key_of
from reconcile.core.identity import digest_of
from reconcile.core.states import Lane
from reconcile.engine.capacity import held
from reconcile.engine.capacity.account_health import THROTTLE_PATIENCE, Trouble
from reconcile.models import AccountGate, AccountTenant, Stage
from reconcile.models.cases import Case, Incident

CHUNK = 200


def untold(_now: datetime | None = None) -> QuerySet[AccountGate]:
    """The order keeps PostgreSQL on the index, since it expects two columns to differ in nearly every row."""
    first = AccountGate.objects.exclude(trouble=F("told")).order_by("key").values("key")[:CHUNK]
    return AccountGate.objects.filter(key__in=first)


def no_longer_throttled(now: datetime) -> QuerySet[AccountGate]:
    """No call has come to show it."""
    long_ago = now.timestamp() - THROTTLE_PATIENCE
    return AccountGate.objects.filter(trouble=Trouble.THROTTLED, hold_until__lt=long_ago)


@transaction.atomic
def tell(now: datetime) -> bool:
    """True if there may be more."""
    AccountGate.objects.filter(key__in=[gate.key for gate in _free(no_longer_throttled(now))]).update(
        trouble="", throttled_since=0
    )
    gates = _free(untold())
    keys = {(gate.provider, gate.account) for gate in gates}
    earlier = Case.objects.open().filter(
        stage=None, reason__in=Trouble.values, account__in={gate.account for gate in gates if gate.told}
    )
    past = [case.id for case in earlier if (case.provider, case.account) in keys]
    # The new ones first, so that an account whose trouble has changed keeps its incident.
    opened = findings.open_many(_findings([gate for gate in gates if gate.trouble], now))
    of_accounts = Incident.objects.exclude(account="").in_bulk({case.incident_id for case in opened})
    for case in opened:
        if (incident := of_accounts.get(case.incident_id)) and incident.reason != case.reason:
            _name_the_cause(incident, case)
    findings.clear(Case.objects.filter(id__in=past))
    AccountGate.objects.filter(key__in=[gate.key for gate in gates]).update(told=F("trouble"))
    return len(gates) == CHUNK


def has_held_work(case: Case) -> bool:
    """Then its case cannot be closed by hand, because nobody would own that work."""
    gate = _gates_of([case]).first() if case.reason in Trouble.values else None
    return gate is not None and any(held.has_any(gate, lane) for lane in Lane)


def forget_trouble(closed: list[Case]) -> None:
    """So that the account gets another case if its next call fails too.

    It waits for the commit, because `tell` locks gates before cases.
    """
    transaction.on_commit(lambda: _gates_of(closed).update(trouble="", told=""))


def _gates_of(cases: list[Case]) -> QuerySet[AccountGate]:
    theirs = Q(pk__in=[])
    for trouble in Trouble.values:
        alike = [case for case in cases if not case.stage_id and case.reason == trouble]
        theirs |= Q(told=trouble, key__in=[key_of(case.provider, case.account) for case in alike])
    return AccountGate.objects.filter(theirs)


def _free(gates: QuerySet[AccountGate]) -> list[AccountGate]:
    return list(gates.select_for_update(no_key=True, skip_locked=True)[:CHUNK])


def _findings(gates: list[AccountGate], now: datetime) -> Iterator[findings.Finding]:
    used = AccountTenant.objects.filter(
        provider__in={gate.provider for gate in gates}, account__in={gate.account for gate in gates}
    )
    spans = used.values_list("provider", "account").annotate(first=Min("tenant"), last=Max("tenant"))
    only_tenant = {
        key_of(provider, account): first for provider, account, first, last in spans if first == last
    }
    refused = Stage.objects.in_bulk([gate.refused_stage for gate in gates if gate.key_refused_at])
    for gate in gates:
        stage = refused.get(gate.refused_stage)
        yield findings.Finding(
            f"account {digest_of(gate.key)} {gate.trouble} {now.timestamp()}",
            gate.trouble,
            summary=reasons.load(stage.last_error, stage.last_error_code) if stage else "",
            tenant=only_tenant.get(gate.key, ""),
            team=routing.team_of_provider(gate.provider),
            provider=gate.provider,
            account=gate.account,
            details={"account": gate.account},
        )


def _name_the_cause(incident: Incident, case: Case) -> None:
    """Stages' cases may have opened it. Credentials are news, since only a person can mend them."""
    found = Incident.objects.filter(id=incident.id)
    if case.reason in (Trouble.KEY_REFUSED, Trouble.UNUSABLE):
        found.filter(alert_due=False).update(level=F("level") + 1, alert_due=True, acknowledged_at=None)
        Case.objects.filter(id=case.id).update(acknowledged_at=None)  # Joining the incident may have set it.
    found.update(reason=case.reason, operation_name="")
