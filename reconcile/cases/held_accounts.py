"""An account whose work is held has one case, which closes by itself when the work goes on."""

from datetime import datetime

from django.db import transaction
from django.db.models import F, QuerySet

from reconcile.cases import findings, routing
from reconcile.core import reasons
from reconcile.core.identity import digest_of
from reconcile.engine import accounts
from reconcile.engine.capacity.account_health import THROTTLE_PATIENCE, Trouble
from reconcile.models import AccountGate, Stage
from reconcile.models.cases import Case, Incident

CHUNK = 200


def untold(_now: datetime | None = None) -> QuerySet[AccountGate]:
    return AccountGate.objects.exclude(trouble=F("told"))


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
    for case in findings.open_many(_finding(gate, now) for gate in gates if gate.trouble):
        _name_the_cause(case)
    findings.clear(Case.objects.filter(id__in=past))
    AccountGate.objects.filter(key__in=[gate.key for gate in gates]).update(told=F("trouble"))
    return len(gates) == CHUNK


def _free(gates: QuerySet[AccountGate]) -> list[AccountGate]:
    return list(gates.select_for_update(no_key=True, skip_locked=True)[:CHUNK])


def _finding(gate: AccountGate, now: datetime) -> findings.Finding:
    tenants = accounts.tenants_of(gate.provider, gate.account)
    refused = Stage.objects.filter(id=gate.refused_stage).first() if gate.key_refused_at else None
    return findings.Finding(
        f"account {digest_of(gate.key)} {gate.trouble} {now.timestamp()}",
        gate.trouble,
        summary=reasons.load(refused.last_error, refused.last_error_code) if refused else "",
        tenant=tenants[0] if len(tenants) == 1 else "",
        team=routing.team_of_provider(gate.provider),
        provider=gate.provider,
        account=gate.account,
        details={"account": gate.account},
    )


def _name_the_cause(case: Case) -> None:
    """Stages' cases may have opened the incident. Credentials are news, since only a person can mend them."""
    found = Incident.objects.filter(id=case.incident_id or 0).exclude(account="").exclude(reason=case.reason)
    if case.reason in (Trouble.KEY_REFUSED, Trouble.UNUSABLE):
        found.filter(alert_due=False).update(level=F("level") + 1, alert_due=True, acknowledged_at=None)
    found.update(reason=case.reason, operation_name="")
