"""Version 1 of the API."""

from reconcile.api.v1.service import serve

__all__ = ["serve"]
