"""The read-only review behind `reconcile audit` and its console page."""
