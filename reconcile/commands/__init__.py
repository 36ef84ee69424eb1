"""The subcommands of `manage.py reconcile`. Each module here is one.

A module's docstring is its help. It has `add_arguments(parser)` and `run(options, out)`, and may set
`CHECKS = False` to run without Django's system checks. One that sets `RETRIES_THE_DATABASE = True`
would never report missing tables, so they are looked for first. Only the one that is asked for is imported.
"""
