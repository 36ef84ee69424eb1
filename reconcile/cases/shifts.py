"""Working out a rotation's shifts. It makes no query."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from itertools import takewhile

from reconcile.access.permissions import User
from reconcile.models.rotations import Override, Rotation


@dataclass(frozen=True)
class Shift:
    """What is left of a shift, or the part of it that an override covers or leaves."""

    starts_at: datetime
    ends_at: datetime
    person: User  # None if nobody in the rotation can work on cases.
    planned: User  # Whose turn it is. None for an account that was deleted.
    override: Override | None = None


@dataclass
class Schedule:
    rotation: Rotation
    people: Sequence[User]
    overrides: Sequence[Override]  # The oldest first.
    is_able: Callable[[User], bool]

    def day_of(self, turn: int) -> date:
        return self.rotation.first_day + timedelta(days=turn * self.rotation.days)

    def start_of(self, turn: int) -> datetime:
        """A time that the clocks skip comes as much later, and one that they repeat counts the first time."""
        local = datetime.combine(self.day_of(turn), self.rotation.changes_at, self.rotation.zone)
        return local.astimezone(UTC)

    def turn_at(self, moment: datetime) -> int:
        """-1 before the first shift."""
        today = moment.astimezone(self.rotation.zone).date()
        turn = (today - self.rotation.first_day).days // self.rotation.days
        while self.start_of(turn) > moment:
            turn -= 1
        return max(turn, -1)

    def in_order_from(self, turn: int) -> list[User]:
        if turn < 0:
            return [self.rotation.interim, *self.people] if self.rotation.interim else [None]
        first = turn % len(self.people)
        return [*self.people[first:], *self.people[:first]]

    def shifts_from(self, moment: datetime) -> Iterator[Shift]:
        """Without end. The first begins at `moment`."""
        shift = self._part_from(moment)
        while True:
            following = self._part_from(shift.ends_at)
            same_turn = self.turn_at(shift.starts_at) == self.turn_at(following.starts_at)
            if following.override == shift.override and (shift.override or same_turn):
                shift = replace(shift, ends_at=following.ends_at)
            else:
                yield shift
                shift = following

    def next_change(self, moment: datetime) -> Shift | None:
        """The first shift of someone else. If a whole round after the last override has none, None."""
        last = max([moment, *(override.ends_at for override in self.overrides)])
        horizon = self.start_of(self.turn_at(last) + len(self.people) + 1)
        shifts = self.shifts_from(moment)
        present = next(shifts)
        coming = takewhile(lambda shift: shift.starts_at < horizon, shifts)
        return next((shift for shift in coming if shift.person != present.person), None)

    def shift_at(self, moment: datetime) -> Shift:
        return next(self.shifts_from(moment))

    def is_behind(self, on_call: User, moment: datetime) -> bool:
        """A shift has begun, and no sweep has yet put it into effect."""
        return self.shift_at(moment).person != on_call

    def following(self, on_call: User, moment: datetime) -> Shift | None:
        """Who takes over from `on_call`. That is the present shift, until a sweep has put it into effect."""
        return self.shift_at(moment) if self.is_behind(on_call, moment) else self.next_change(moment)

    def _part_from(self, moment: datetime) -> Shift:
        """Up to the next moment at which any shift or override begins or ends."""
        turn = self.turn_at(moment)
        overrides = [override for override in self.overrides if self.is_able(override.user)]
        edges = [edge for override in overrides for edge in (override.starts_at, override.ends_at)]
        end = min(edge for edge in (self.start_of(turn + 1), *edges) if edge > moment)
        order = self.in_order_from(turn)
        for override in reversed(overrides):
            if override.starts_at <= moment < override.ends_at:
                return Shift(moment, end, override.user, order[0], override)
        # The next in line stands in, so that nobody else's shifts move.
        return Shift(moment, end, next(filter(self.is_able, order), None), order[0])
