"""What the person who asked for an export is told about it."""

from dataclasses import dataclass
from typing import Any

from operations.export.models import Export
from operations.export.stages import export


@dataclass
class Progress:
    export: Export
    status: str  # The operation's.
    file: str = "done"  # How the stages that make the file stand, and then the mail: see `_standing`.
    mail: str = "done"
    mail_is_due: bool = False

    @property
    def state(self) -> str:
        """One of processing, ready, expired, cancelled and stopped."""
        if self.export.downloadable:
            return "processing" if self.mail in ("running", "owned") else "ready"
        if self.file in ("cancelled", "stopped"):
            return self.file
        if self.mail_is_due:  # The link is renewed just before the mail goes, but not by a file's repair.
            return "processing"
        if self.export.link_expires_at and not self.export.link_is_live:
            return "expired"
        return "stopped" if self.file == "done" else "processing"

    @property
    def processing(self) -> bool:
        return self.state == "processing"

    @property
    def has_ended(self) -> bool:
        """No file will come of it."""
        return self.state in ("expired", "cancelled", "stopped")

    @property
    def delayed(self) -> bool:
        return self.file == "owned"


def _standing(stages: list[Any], with_a_case: set[int]) -> str:
    """Work that needs a person is "owned" while its case is open, and "stopped" once that is closed."""
    unfinished = [stage for stage in stages if stage.state != "done"]
    if any(stage.state == "cancelled" or stage.facts.cancelled for stage in unfinished):
        return "cancelled"
    if troubled := {stage.id for stage in unfinished if stage.concern and not stage.facts.grant}:
        return "owned" if troubled <= with_a_case else "stopped"
    return "running" if unfinished else "done"


def _of_record(asked: Export, record: Any) -> Progress:
    stages = {stage.name: stage for stage in record.stages.all()} if record else {}
    if not (notify := stages.pop("notify", None)):
        # Only a finished operation is ever purged, and that can take its key with it.
        status = record.status if record else "done" if asked.completed_at else "cancelled"
        ending = "cancelled" if record and status == "cancelled" else "stopped"
        return Progress(asked, status, file="done" if asked.completed_at else ending)
    with_a_case = {case.stage_id for case in record.cases.all() if not case.closed_at}
    is_unsent = notify.state in ("failed", "cancelled") or notify.concern == "missing"
    mail = "undelivered" if is_unsent else _standing([notify], with_a_case)
    file = _standing(list(stages.values()), with_a_case)
    return Progress(asked, record.status, file, mail, mail_is_due=notify.state in ("waiting", "ready"))


def of(exports: list[Export]) -> list[Progress]:
    records = export.records().filter(key__in=[asked.key for asked in exports])
    records = records.filter(tenant__in={asked.merchant.slug for asked in exports})
    by_key = {(record.tenant, record.key): record for record in records.prefetch_related("stages", "cases")}
    return [_of_record(asked, by_key.get((asked.merchant.slug, asked.key))) for asked in exports]
