"""Who is on call when. The sweep copies the answer to `Team.on_call`, which everything else reads."""

from zoneinfo import ZoneInfo

from django.conf import settings
from django.db import models
from django.db.models import CheckConstraint, F, Q

from reconcile.models.base import Table
from reconcile.models.cases import Team

_USER = settings.AUTH_USER_MODEL


class Rotation(Table):
    """People take shifts of equal length in turn. Shifts change by the clock on the team's wall."""

    team = models.OneToOneField(Team, models.CASCADE, related_name="+")
    people = models.JSONField()  # Users' keys as text, in order. The first has the shift of `first_day`.
    time_zone = models.CharField(max_length=64)
    first_day = models.DateField()
    changes_at = models.TimeField()
    days = models.PositiveSmallIntegerField()
    move_cases = models.BooleanField(default=True)
    # On call until the first shift begins.
    interim = models.ForeignKey(_USER, models.SET_NULL, null=True, blank=True, related_name="+")

    check_at = models.DateTimeField()
    cases_to_move = models.BooleanField(default=False)  # Some were held when the shift changed.
    outgoing = models.ForeignKey(_USER, models.SET_NULL, null=True, blank=True, related_name="+")

    class Meta(Table.Meta):
        constraints = [CheckConstraint(condition=Q(days__gt=0), name="reconcile_shift_has_length")]

    def __str__(self) -> str:
        return f"rotation of team {self.team_id}"

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.time_zone)


class Override(Table):
    """Someone is on call for a while in place of the rotation's choice. Of two, the newer one counts."""

    rotation = models.ForeignKey(Rotation, models.CASCADE, related_name="overrides")
    user = models.ForeignKey(_USER, models.CASCADE, related_name="+")
    starts_at = models.DateTimeField()
    ends_at = models.DateTimeField()

    class Meta(Table.Meta):
        constraints = [
            CheckConstraint(condition=Q(ends_at__gt=F("starts_at")), name="reconcile_override_has_length")
        ]

    def __str__(self) -> str:
        return f"override {self.id}"
