"""Reads a provider's export as people really save it. Plain Python: no database and no Django."""

from reconcile.tabular.layouts import Layout
from reconcile.tabular.options import FIELDS, Limits, Options
from reconcile.tabular.problems import Unreadable
from reconcile.tabular.reader import Reader
from reconcile.tabular.rows import Row

__all__ = ["FIELDS", "Layout", "Limits", "Options", "Reader", "Row", "Unreadable"]
