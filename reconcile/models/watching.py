"""Jobs of the host's own queues, before and after they become operations."""

from django.db import models

from reconcile.models.base import Table
from reconcile.models.work import OperationRecord


class Run(Table):
    """One run of a watched job. It goes when the job succeeds, or when it becomes an operation's attempt.

    Times are seconds on the database's clock.
    """

    id = models.CharField(max_length=40, primary_key=True)
    job = models.CharField(max_length=40)  # The same for every run of one job, and for no other job.
    queue = models.CharField(max_length=20)
    task = models.CharField(max_length=200)
    key = models.CharField(max_length=200)  # The queue's id for the job.
    key_may_be_reused = models.BooleanField(default=False)
    tenant = models.CharField(max_length=200, blank=True)
    arguments = models.JSONField(default=dict)  # For people to read.
    message = models.TextField(blank=True)  # For a rerun. See `JobMessage`.
    worker = models.CharField(max_length=100)
    started_at = models.FloatField()
    succeeded_before = models.BooleanField(default=False)  # As the queue's own records show.
    protected = models.BooleanField(default=False)  # The task is under `at_most_once`.

    log = models.JSONField(default=dict)  # An `AttemptLog`.
    has_own_operation = models.BooleanField(default=False)  # That gets the case, if one is needed.
    ending = models.CharField(max_length=12, blank=True)  # Blank while it runs.
    seen_at = models.FloatField()  # When it ended, or was last known to be running.
    retry_in = models.FloatField(null=True, blank=True)  # None unless its queue may run it again.
    patience = models.PositiveIntegerField(null=True, blank=True)  # Failed runs, before a case opens even so.
    review_at = models.FloatField()

    class Meta(Table.Meta):
        indexes = [
            models.Index(fields=["job"], name="reconcile_run_job"),
            models.Index(fields=["review_at"], name="reconcile_run_review"),
        ]

    def __str__(self) -> str:
        return f"run {self.id}"


class JobMessage(Table):
    """What puts a watched job back on its queue. It is signed, and only an approved rerun opens it."""

    operation = models.OneToOneField(OperationRecord, models.PROTECT, primary_key=True, related_name="+")
    signed = models.TextField()

    def __str__(self) -> str:
        return f"message of operation {self.operation_id}"
