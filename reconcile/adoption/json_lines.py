"""A backlog as one JSON object a line."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reconcile.adoption.entries import Choices, Entry, only_external_stage
from reconcile.tabular import Unreadable
from reconcile.tabular.dates import Dates, to_datetime
from reconcile.tabular.encodings import Encoding
from reconcile.tabular.problems import quoted

FIELDS = ("operation", "key", "tenant", "input", "reference", "references", "accounts", "started_at")
MAX_LINE = 2**20


def is_json(path: Path, encoding: Encoding) -> bool:
    with encoding.open(path, "replace") as file:
        start = "".join(file.read(4096).split())
    if start.startswith("[{"):
        raise Unreadable("The file is one JSON array. Put one object on each line, as jq -c '.[]' does.")
    return start.startswith("{")


def read(path: Path, encoding: Encoding, choices: Choices) -> Iterator[Entry | Unreadable]:
    reading = choices.reading
    dates = Dates(date_order=reading.date_order, timezone=reading.timezone, notes=choices.notes)
    with encoding.open(path, "surrogateescape") as file:
        for row, line in enumerate(iter(lambda: file.readline(MAX_LINE), ""), 1):
            if len(line) == MAX_LINE:
                raise Unreadable(f"The line has more than {MAX_LINE:,} characters.").at(row)
            try:
                if line.strip():
                    yield _entry(row, _parsed(line, encoding), choices, dates)
            except Unreadable as problem:
                yield problem.at(row)


def _parsed(line: str, encoding: Encoding) -> dict[str, Any]:
    try:
        # JSON is Unicode, so only the ASCII in a guessed code page is trusted.
        found = json.loads(line.lstrip("\ufeff").encode("ascii" if encoding.guessed else "utf-8"))
    except UnicodeError:
        raise Unreadable("The line is not UTF-8.", option="encoding") from None
    except (ValueError, RecursionError) as error:
        why = (
            f" ({error.msg} at character {error.pos + 1})" if isinstance(error, json.JSONDecodeError) else ""
        )
        raise Unreadable(f"The line is not one whole JSON object{why}.") from None
    if not isinstance(found, dict):
        raise Unreadable("The line is not a JSON object.")
    return found


def _entry(row: int, given: dict[str, Any], choices: Choices, dates: Dates) -> Entry:
    found = {meant: value for name, value in given.items() if (meant := choices.columns.get(name, name))}
    if unexpected := found.keys() - set(FIELDS):
        raise Unreadable(f"{quoted(min(unexpected))} is not one of {', '.join(FIELDS)}.", option="ignore")
    definition, references = choices.definition(found.get("operation")), found.get("references") or {}
    if found.get("reference") not in (None, ""):
        if references:
            raise Unreadable("Give reference or references, not both.")
        references = {only_external_stage(definition): found["reference"]}
    if isinstance(references, dict):
        references = {stage: value for stage, value in references.items() if value not in (None, "")}
    started = dates.parse(str(found.get("started_at") or ""))
    tenant, moment = choices.tenant_of(found.get("tenant")), to_datetime(started) if started else None
    return Entry(
        row,
        definition,
        found.get("key"),
        tenant,
        found.get("input"),
        references,
        moment,
        found.get("accounts"),
    )
