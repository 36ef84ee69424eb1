"""What the person who asked for an export is told about it."""

from dataclasses import dataclass

from operations.export.models import Export
from operations.export.stages import export


@dataclass
class Progress:
    export: Export
    status: str  # The operation's.

    @property
    def processing(self) -> bool:
        """Failed work too: it has an owner, who can still finish it."""
        return self.status not in ("done", "cancelled")

    @property
    def delayed(self) -> bool:
        return self.status in ("failed", "incomplete")


def of(exports: list[Export]) -> list[Progress]:
    records = export.records().filter(key__in=[asked.key for asked in exports])
    records = records.filter(tenant__in={asked.merchant.slug for asked in exports})
    statuses = {(record.tenant, record.key): record.status for record in records}
    rows = []
    for asked in exports:
        # Only a finished operation is ever purged, and that can take its key with it.
        if_purged = "done" if asked.completed_at else "cancelled"
        rows.append(Progress(asked, statuses.get((asked.merchant.slug, asked.key), if_purged)))
    return rows
