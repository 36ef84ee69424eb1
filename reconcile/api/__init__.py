"""The HTTP API: its tokens, its errors and each version of its routes."""
