"""Checks a whole backlog, then takes it in."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from django.db import transaction

from reconcile.adoption import json_lines, sheets
from reconcile.adoption.entries import Choices, Entry
from reconcile.db import clock
from reconcile.engine import start
from reconcile.errors import InvalidInput, KeyConflict, LimitExceeded
from reconcile.models import Alias
from reconcile.tabular import Limits, Unreadable, encodings
from reconcile.tabular.files import check_size

CHUNK = 100  # Rows in one transaction. Workers on SQLite wait for each.
MAX_PROBLEMS = 20
CLOCK_SKEW = 300


@dataclass
class Tally:
    counts: Counter[str] = field(default_factory=Counter)
    problems: list[Unreadable] = field(default_factory=list)


def adopt(path: Path, choices: Choices, *, lane: str, keep: bool) -> Tally:
    """Without `keep`, every row goes through the engine and is rolled back, so the check misses nothing."""
    adopter = _Adopter(choices, lane, keep)
    entries = _read(path, choices)
    while len(adopter.tally.problems) < MAX_PROBLEMS and (chunk := list(islice(entries, CHUNK))):
        with transaction.atomic():
            for entry in chunk:
                adopter.take(entry)
            transaction.set_rollback(not keep)
    del adopter.tally.problems[MAX_PROBLEMS:]
    return adopter.tally


def _read(path: Path, choices: Choices) -> Iterator[Entry | Unreadable]:
    try:
        if path.exists() and not path.is_file():
            raise Unreadable(f"{path} is not an ordinary file. It is read twice, so a pipe will not do.")
        check_size(path.stat().st_size, Limits())
        encoding = encodings.detect(path, choices.reading.encoding)
        if encoding and json_lines.is_json(path, encoding):
            yield from json_lines.read(path, encoding, choices)
        else:
            yield from sheets.read(path, choices)
    except OSError as error:
        yield Unreadable(f"Cannot open {path}: {error.strerror}.")
    except UnicodeError:
        yield Unreadable("The file is not in one encoding throughout, or is cut short.", option="encoding")
    except Unreadable as problem:
        yield problem


class _Adopter:
    def __init__(self, choices: Choices, lane: str, keep: bool) -> None:
        self.notes, self.lane, self.keep = choices.notes, lane, keep
        self.tally, self.latest = Tally(), clock.time_now() + CLOCK_SKEW
        self.seen: dict[str, tuple[int, int]] = {}  # By identity: the first row, and a hash of what it said.
        self.owners: dict[int, int] = {}  # By a hash of provider and reference: the row that gave it.

    def take(self, entry: Entry | Unreadable) -> None:
        if isinstance(entry, Unreadable):
            self.tally.problems.append(entry)
            return
        try:
            self.tally.counts.update(self._adopt(entry))
        except (InvalidInput, KeyConflict, LimitExceeded) as error:
            self.tally.problems.append(Unreadable(str(error)).at(entry.row))

    def _adopt(self, entry: Entry) -> list[str]:
        if entry.started_at and entry.started_at.timestamp() > self.latest:
            raise InvalidInput(
                "started_at is in the future. Is its time zone or its order of day and month wrong?"
            )
        request = start.Request(
            entry.key,
            entry.input,
            entry.tenant,
            references=entry.references,
            started_at=entry.started_at,
            accounts=entry.accounts,
        )
        record: Any = start.start(entry.definition, request, lane=self.lane)
        if not isinstance(entry.references, dict):
            raise InvalidInput("references must be an object with a reference for each stage.")
        references = {stage: str(value) for stage, value in entry.references.items()}
        content = hash((record.input_digest, *sorted(references.items())))
        first_row, first_content = self.seen.setdefault(record.identity, (entry.row, content))
        if first_content != content:
            raise InvalidInput(f"Row {first_row} has the same key, with other input or references.")
        if first_row != entry.row:
            return ["repeated"]
        if not record.created:
            self._compare(entry.row, record, references)
            return ["known"]
        external = {name: stage for name, stage in entry.definition.stages.items() if stage.provider}
        for name in references.keys() & external.keys():
            owner = self.owners.setdefault(hash((external[name].provider_name, references[name])), entry.row)
            if owner != entry.row:
                raise InvalidInput(f"Row {owner} has the same reference, so one effect would settle both.")
        return ["new", "unreferenced"] if external.keys() - references.keys() else ["new"]

    def _compare(self, row: int, record: Any, references: dict[str, str]) -> None:
        if not record.adopted:
            self.notes.about_row(f"Row {row} was started here, not adopted. Its references were not taken.")
        else:
            refuse_other_references(record, references)


def refuse_other_references(record: Any, references: dict[str, str]) -> None:
    """For work that is adopted a second time."""
    if references and not record.purged_at:
        held = set(record.stages.values_list("name", "reference"))
        held |= set(Alias.objects.filter(stage__operation=record).values_list("stage__name", "value"))
        if others := set(references.items()) - held:
            raise KeyConflict(f"It was adopted with another reference for {min(others)[0]}, which stands.")
