"""Reconcile imports this at start-up, which declares each operation."""

from importlib import import_module

for _name in ("export", "campaign", "refund"):
    import_module(f"operations.{_name}.stages")
