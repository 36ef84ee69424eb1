"""Reads a provider's export as people really save it. Plain Python: no database and no Django."""

from reconcile.tabular.batches import Batch
from reconcile.tabular.options import FIELDS, Limits, Options
from reconcile.tabular.problems import Unreadable
from reconcile.tabular.reader import Reader

__all__ = ["FIELDS", "Batch", "Limits", "Options", "Reader", "Unreadable"]
