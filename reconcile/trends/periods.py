"""The periods that charts cover. Each ends with the interval that is still going on."""

from datetime import datetime
from typing import NamedTuple

from reconcile.db import clock


class Period(NamedTuple):
    seconds: int  # The length of one interval.
    intervals: int

    def start_of(self, moment: datetime) -> int:
        return int(moment.timestamp()) // self.seconds * self.seconds

    def starts(self, now: datetime) -> range:
        end = self.start_of(now) + self.seconds
        return range(end - self.intervals * self.seconds, end, self.seconds)

    def edges(self, now: datetime) -> list[datetime]:
        starts = self.starts(now)
        return [clock.as_datetime(edge) for edge in (*starts, starts.stop)]


HOUR, DAY, WEEK = Period(300, 12), Period(3600, 24), Period(6 * 3600, 28)
PERIODS = {"hour": HOUR, "day": DAY, "week": WEEK}
