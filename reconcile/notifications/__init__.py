"""Telling people outside the console: what is said, and on which channel."""
