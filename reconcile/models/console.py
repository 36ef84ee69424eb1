"""What the console keeps of its own: each person's preferences, and each caller's use of costly pages."""

from django.conf import settings
from django.db import models

from reconcile.models.base import Table


class Preference(Table):
    """How the console looks to one person. Their zone and language are in their `Profile`."""

    user = models.OneToOneField(settings.AUTH_USER_MODEL, models.CASCADE, primary_key=True, related_name="+")
    theme = models.CharField(max_length=8, blank=True)
    shortcuts = models.BooleanField(default=True)
    muted = models.JSONField(default=list, db_default=[])  # The topics that they want no mail about.
    browser_language = models.CharField(max_length=16, default="", db_default="")  # For mail.

    def __str__(self) -> str:
        return f"preferences of user {self.user_id}"


class Allowance(Table):
    """One caller's requests in the present window of one limit. See `reconcile.throttle`."""

    caller = models.CharField(max_length=64, primary_key=True)  # A digest, so that no address is kept.
    used = models.PositiveIntegerField()
    ends = models.FloatField(db_index=True)

    def __str__(self) -> str:
        return self.caller
