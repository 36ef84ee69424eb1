"""The first statement of a worker's transaction on PostgreSQL: its settings, the time, and any trouble."""

from reconcile.db import clock, prepared, transactions

# A queue's table changes faster than its statistics, so the planner is kept on the indexes. A frozen
# worker loses its locks, and a marker is on disk before the call whatever the server's default.
_WORKER_SETTINGS = (
    "set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true), "
    "set_config('enable_sort', 'off', true), set_config('jit', 'off', true), "
    f"{transactions.LIMITS_SQL}, set_config('statement_timeout', '30s', true), "
    "set_config('plan_cache_mode', 'force_generic_plan', true), "
    "CASE current_setting('synchronous_commit') WHEN 'off' "
    "THEN set_config('synchronous_commit', 'on', true) END"
)
_QUIET = (
    "NOT EXISTS (SELECT FROM reconcile_pause), NOT EXISTS (SELECT FROM reconcile_gate WHERE failures > 0 "
    "OR ramp > 0 OR opened_at IS NOT NULL OR hold_until > extract(epoch FROM now()))"
)


def run() -> tuple[float, bool, bool]:
    """The time, whether nothing is paused, and whether every gate is at peace."""
    return prepared.run(f"SELECT {clock.NOW_SQL}, {_QUIET}, {_WORKER_SETTINGS}")[:3]
