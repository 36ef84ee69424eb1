"""How calls and cases have gone over the last hour, day and week."""
