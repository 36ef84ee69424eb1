"""The HTTP API, and operations that other services carry out."""
