"""Statements: a provider's own export, matched against our stages in both directions."""
