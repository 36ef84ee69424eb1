"""Reconcile imports this at start-up, which declares each operation and connects its receivers."""

from importlib import import_module

for _name in ("export.stages", "export.erasing", "campaign.stages", "refund.stages", "fulfilment.stages"):
    import_module(f"operations.{_name}")
