"""Stages that another service runs: their declarations, callbacks and claims."""
