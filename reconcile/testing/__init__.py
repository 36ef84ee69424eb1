"""Tools for testing operations. Importing this needs neither Django, pytest nor factory-boy."""

from reconcile.testing.samples import Limit, Sample

__all__ = ["Limit", "Sample"]
