"""A provider to test against: a real HTTP server with its own ledger and scriptable faults."""

from reconcile.testing.sandbox.client import Account, Sandbox, SandboxError

__all__ = ["Account", "Sandbox", "SandboxError"]
