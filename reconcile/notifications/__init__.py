"""Passing on what is in the outbox: to whom, in what words, and on which channel."""
