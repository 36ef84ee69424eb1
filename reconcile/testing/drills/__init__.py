"""The seven named tests, run against a project's own operations. See `run`."""

from reconcile.review.coverage import Result
from reconcile.testing.drills.launch import run
from reconcile.testing.drills.results import Report

__all__ = ["Report", "Result", "run"]
