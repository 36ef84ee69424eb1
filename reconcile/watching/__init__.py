"""Watching the jobs of the host's own queues, and making operations of those that need a person."""
