"""Reads a provider's export as people really save it. Plain Python: no database and no Django."""

from .batches import Batch
from .options import FIELDS, Limits, Options
from .problems import Unreadable
from .reader import Reader

__all__ = ["FIELDS", "Batch", "Limits", "Options", "Reader", "Unreadable"]
