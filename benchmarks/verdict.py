"""Judges a run by what the provider did. A contender's tables count only as claims to be checked."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

Work = tuple[str, str]  # an operation's key and a stage's name


@dataclass
class Standing:
    """What a contender's tables claim. None means that it keeps no such record."""

    scheduled: Sequence[str]  # operations that it will go on with by itself
    owned: Sequence[str] = ()  # operations in a case with an owner
    done: Sequence[Sequence[str]] | None = None  # key and stage
    markers: Sequence[Sequence[Any]] | None = None  # key, stage and when its first send marker was made


@dataclass
class Verdict:
    operations: int = 0
    finished: int = 0  # every stage has an effect
    with_a_person: int = 0
    still_scheduled: int = 0
    lost: int = 0
    duplicates: int = 0
    done_without_effect: int | None = None
    effect_without_marker: int | None = None
    examples: dict[str, list[str]] = field(default_factory=dict)

    @property
    def clean(self) -> bool:
        broken = self.lost, self.duplicates, self.done_without_effect, self.effect_without_marker
        return not any(broken) and not self.still_scheduled

    def count(self, finding: str, example: str) -> None:
        setattr(self, finding, getattr(self, finding) + 1)
        if finding != "finished" and len(examples := self.examples.setdefault(finding, [])) < 5:
            examples.append(example)


def times_by_work(effects: Iterable[Mapping[str, Any]]) -> dict[Work, list[float]]:
    times: dict[Work, list[float]] = {}
    for effect in effects:
        times.setdefault((effect["body"]["operation"], effect["body"]["stage"]), []).append(effect["at"])
    return times


def judge(
    keys: Sequence[str], stages: Sequence[str], effects: Mapping[Work, list[float]], standing: Standing
) -> Verdict:
    scheduled, owned = set(standing.scheduled), set(standing.owned)
    done = {(key, stage) for key, stage in standing.done or ()}
    markers = {(key, stage): at for key, stage, at in standing.markers or ()}
    verdict = Verdict(
        operations=len(keys),
        done_without_effect=None if standing.done is None else 0,
        effect_without_marker=None if standing.markers is None else 0,
    )
    wanted = set(keys)
    for (key, stage), times in effects.items():  # Not only the stages': one may make several effects.
        for _ in times[1:] if key in wanted else ():
            verdict.count("duplicates", f"{key} {stage}")
    for key in keys:
        if key in owned:
            verdict.count("with_a_person", key)
        elif key in scheduled:
            verdict.count("still_scheduled", key)
        else:
            verdict.count("finished" if all((key, stage) in effects for stage in stages) else "lost", key)
        for stage in stages:
            times, name = effects.get((key, stage), []), f"{key} {stage}"
            if not times and (key, stage) in done:
                verdict.count("done_without_effect", name)
            if times and standing.markers is not None and markers.get((key, stage), 1e18) > min(times):
                verdict.count("effect_without_marker", name)
    return verdict
