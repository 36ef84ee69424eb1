"""Noticing that the database is a restore or a copy, and going on safely."""
