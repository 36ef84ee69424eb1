"""Putting states, stages and times into words."""
