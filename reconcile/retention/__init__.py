"""Pruning by age, and erasing one person's data."""
