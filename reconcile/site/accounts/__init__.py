"""Signing in, and administering users."""
