"""`call.http`: the client, its deadline, and what a reply means."""
