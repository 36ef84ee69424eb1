"""The read-only reviews: `reconcile audit` of the declared operations, and in `code`, of any source."""
