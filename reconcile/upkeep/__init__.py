"""Keeping an installation fit for years: restores, copies, retention and erasure."""
