"""Reads a provider's export as people really save it. Plain Python: no database and no Django."""

from .options import FIELDS, Limits, Options
from .problems import Unreadable
from .reader import Batch, Reader

__all__ = ["FIELDS", "Batch", "Limits", "Options", "Reader", "Unreadable"]
