"""Start, claim, send, look up, take evidence, sweep. The only writer of stage state."""
