"""Adopting a file of work that other code left unfinished."""
