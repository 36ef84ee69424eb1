"""What has been said of each effect of a stage, and which word prevails."""

from dataclasses import dataclass, field

from reconcile.outcomes import Accepted, Done, Rejected

# What has been reported of one effect. These are bit flags because they are stored as one number.
ACCEPTED, DONE, REVERSED = 1, 2, 4
RULED = 8  # It was a person, not the provider, who said that it was reversed.
DISPUTED = 16  # Reported both done and failed, in no known order. It is worked out, never stored.
FINAL = 32  # The provider never takes a failure back, so any "done" came before it.

UNNAMED = ""  # A report that gives no provider's id.


@dataclass(kw_only=True)
class Effects:
    effects: dict[str, dict[str, int]] = field(default_factory=dict)  # By reference and provider's id: flags.
    mismatched: dict[str, float] = field(default_factory=dict)
    present_at: float = 0  # When an effect was first reported.
    done_at: float = 0
    ruled_done_at: float = 0
    ruled_failed: dict[str, float] = field(default_factory=dict)  # By reference, for this round.

    def report(
        self,
        outcome: Done | Accepted | Rejected,
        reference: str,
        name: str,
        at: float,
        *,
        present: bool,
        final: bool,
    ) -> None:
        """Take in the provider's report on the effect whose id is `name`.

        A `present` report is known to be current. Any other may be older than the facts already held.
        """
        said = self._flag_for(outcome, at)
        before = self._merged(reference).get(name) or self._only_effect(reference, name)
        ids = self.effects.setdefault(reference, {})
        ids[name] = ids.get(name, 0) | said | (FINAL if final and said == REVERSED else 0)
        if before & RULED:
            # A ruling outweighs the reports that its author could see, and gives way to new ones.
            is_news = not before & (ACCEPTED | DONE) if said == ACCEPTED else present or not before & DONE
            if is_news:
                self._settle(reference, name, said)
            elif said == DONE and not final:
                self._reopen(reference, name)
        elif present:
            self._settle(reference, name, said)

    def rule(self, outcome: Done | Accepted | Rejected, reference: str, name: str, at: float) -> None:
        """Take in a person's ruling, which covers every effect that has been reported so far."""
        said = self._flag_for(outcome, at)
        if said != REVERSED:
            self.ruled_done_at = max(self.ruled_done_at, at)
            ids = self.effects.setdefault(reference, {})
            ids[name] = ids.get(name, 0) | said
            self._settle(reference, name, said)
        elif name:
            ids = self.effects.setdefault(reference, {})
            ids[name] = ids.get(name, 0) | REVERSED | RULED
        else:
            self._rule_all_failed(reference, at)

    def _rule_all_failed(self, reference: str, at: float) -> None:
        while self.mismatched:
            self.effects.setdefault(self.mismatched.popitem()[0], {UNNAMED: ACCEPTED})
        if reference not in self.effects:
            self.ruled_failed[reference] = at
        for under in self.effects:
            for name, flags in self.effects_under(under).items():
                if not flags & REVERSED:
                    self.effects[under][name] |= REVERSED | RULED

    def _flag_for(self, outcome: Done | Accepted | Rejected, at: float) -> int:
        if isinstance(outcome, Rejected):
            return REVERSED
        self.present_at = min(self.present_at or at, at)
        if isinstance(outcome, Accepted):
            return ACCEPTED
        self.done_at = min(self.done_at or at, at)
        return DONE

    def _only_effect(self, reference: str, name: str) -> int:
        """The flags of the one effect that a report must speak of, though one of the two has no id."""
        found = self._merged(reference)
        return next(iter(found.values())) if len(found) == 1 and (not name or UNNAMED in found) else 0

    def _settle(self, reference: str, name: str, said: int) -> None:
        """Clear the flags that contradict `said`, if it is clear which effect the report is about."""
        found = self._merged(reference)
        if not name and len(found) > 1:
            return
        name = name or next(iter(found))
        flags = found[name]
        if said == REVERSED:
            found[name] = REVERSED | flags & FINAL | (ACCEPTED if flags & (ACCEPTED | DONE) else 0)
        elif flags & (REVERSED | DISPUTED):
            found[name] = said
            self.ruled_failed.pop(reference, None)
        self._keep(reference, found)

    def _reopen(self, reference: str, name: str) -> None:
        """Another "done" after a ruling of failure may be a late copy, or a new success."""
        found = self._merged(reference)
        found[name if name in found else next(iter(found))] = DISPUTED
        self.ruled_failed.pop(reference, None)
        self._keep(reference, found)

    def _keep(self, reference: str, found: dict[str, int]) -> None:
        self.effects[reference] = {
            name: DONE | REVERSED if flags & DISPUTED else flags for name, flags in found.items()
        }

    def _merged(self, reference: str) -> dict[str, int]:
        """A report that names no provider's id is taken to speak of the effects that have one."""
        ids = self.effects.get(reference, {})
        named = {name: flags for name, flags in ids.items() if name}
        unnamed = ids.get(UNNAMED, 0)
        if not named or not unnamed:
            return named or dict(ids)
        live = [name for name, flags in named.items() if not flags & REVERSED]
        if len(live) > 1 and unnamed & REVERSED and not unnamed & RULED:
            unnamed = DISPUTED  # One of them failed, and nothing says which.
        return {name: flags | unnamed if name in live or not live else flags for name, flags in named.items()}

    def effects_under(self, reference: str) -> dict[str, int]:
        """The flags of each effect, by the provider's id. One that is disputed counts as standing."""
        found = self._merged(reference)
        ruled_at = self.ruled_failed.get(reference)
        if ruled_at and (not found or max(self.present_at, self.done_at) <= ruled_at):
            found = {
                name: flags if flags & REVERSED else flags | REVERSED | RULED
                for name, flags in (found or {UNNAMED: 0}).items()
            }
        return {name: _prevailing(flags) for name, flags in found.items()}

    def close_rulings(self) -> None:
        """Before a redo, pin each ruling to the effects that it covers, so that it covers no new one."""
        for reference in self.ruled_failed.keys() & self.effects.keys():
            for name, flags in self.effects_under(reference).items():
                self.effects[reference][name] |= flags & (REVERSED | RULED)
        self.ruled_failed = {}

    def standing(self, reference: str) -> dict[str, int]:
        """Effects that were not reversed, nor replaced by an approved redo."""
        return {
            f"{under} {name}": flags
            for under in self.effects
            if under == reference or under not in self.mismatched
            for name, flags in self.effects_under(under).items()
            if not flags & REVERSED
        }

    def is_disputed(self, reference: str) -> bool:
        return any(flags & DISPUTED for flags in self.effects_under(reference).values())

    def is_mismatched(self, reference: str) -> bool:
        return self.mismatched.get(reference, 0) > self.ruled_done_at


def _prevailing(flags: int) -> int:
    is_contradicted = flags & DONE and flags & REVERSED
    if flags & RULED or not (is_contradicted or flags & DISPUTED):
        return flags & ~FINAL
    return ACCEPTED | (REVERSED if flags & FINAL and not flags & DISPUTED else DISPUTED)
