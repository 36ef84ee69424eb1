"""Changing work by hand: someone proposes, others approve, and the engine carries it out."""
