"""Reads a provider's export as people really save it. Plain Python: no database and no Django."""

from reconcile.statements.reading.batches import Batch
from reconcile.statements.reading.options import FIELDS, Limits, Options
from reconcile.statements.reading.problems import Unreadable
from reconcile.statements.reading.reader import Reader

__all__ = ["FIELDS", "Batch", "Limits", "Options", "Reader", "Unreadable"]
