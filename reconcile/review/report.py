"""The review of every operation. It only reads, and runs no stage and no lookup."""

from dataclasses import asdict, dataclass, field
from typing import Any

from django.db import DatabaseError, connection
from django.utils.translation import gettext as _

from reconcile import conf
from reconcile.core.definitions import OperationDefinition
from reconcile.review import coverage, declared, live, releases, source, trace
from reconcile.review.risks import HIGH, SEVERITIES, Risk
from reconcile.review.saved import Baseline, Drill


@dataclass
class Review:
    operations: list[dict[str, Any]]
    risks: list[Risk] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)  # So that silence is not taken for safety.

    @property
    def counts(self) -> dict[str, int]:
        return {severity: sum(risk.severity == severity for risk in self.risks) for severity in SEVERITIES}

    def as_json(self) -> dict[str, Any]:
        return {"report": "audit", "format": 1, "environment": conf.options().environment, **asdict(self)}


def review(
    *,
    baseline: Baseline | None = None,
    drill: Drill | None = None,
    data: bool = True,
    tenants: live.Tenants = None,
) -> Review:
    operations = coverage.host_operations()
    found = Review([trace.of_operation(operation, drill) for operation in operations])
    project = source.RunningProject()
    found.risks += [risk for operation in operations for risk in declared.risks(operation, drill, project)]
    if not operations:
        found.left_out.append(_("No operation is declared. Is the app that holds stages.py installed?"))
    with live.only_reading():
        if data:
            data = _read_data(found, operations, tenants)
        else:
            found.left_out.append(_("The database was not read."))
        if baseline:
            ours = Baseline.model_validate({"operations": found.operations})
            found.risks += releases.risks(baseline, ours, live.unfinished if data else lambda handler: [])
    found.risks.sort(key=lambda risk: SEVERITIES.index(risk.severity))
    return found


def _read_data(found: Review, operations: list[OperationDefinition], tenants: live.Tenants) -> bool:
    try:
        found.risks += [*live.stuck_work(tenants), *live.cases(tenants), *live.teams(operations)]
    except DatabaseError as error:
        summary = _("The database could not be read, so stuck work, cases and ledgers went unchecked.")
        fix = _("Migrate it or mend the connection. To review the code alone, pass --no-data.")
        evidence = [" ".join(str(error).split())[:300]]
        found.risks.append(Risk("data_unread", HIGH, connection.alias, summary, evidence, fix))
        return False
    if tenants is None:
        found.risks += [risk for operation in operations for risk in live.ledger_breaks(operation)]
    elif any(operation.checks for operation in operations):
        found.left_out.append(_("Ledger checks reach every tenant, so they were not run for you."))
    return True
