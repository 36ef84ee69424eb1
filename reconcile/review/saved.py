"""Reading the JSON that an earlier `audit` or `drill` printed."""

import json
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from reconcile.errors import InvalidInput
from reconcile.review.coverage import Result

MAX_BYTES = 20_000_000
Shape = TypeVar("Shape", bound=BaseModel)


class SavedStage(BaseModel):
    name: str
    provider: str
    place: str = ""


class SavedOperation(BaseModel):
    name: str
    version: int
    reads: list[int]
    sample_fields: list[str] | None = None
    stages: list[SavedStage]


class Baseline(BaseModel):
    operations: list[SavedOperation]


class Drill(BaseModel):
    results: list[Result]


def read(path: str | None, kind: str, shape: type[Shape]) -> Shape | None:
    """`kind` is the subcommand that printed the file."""
    if path is None:
        return None
    wrong = f"{path} is not the output of `reconcile {kind} --json`"
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise InvalidInput(f"{wrong}: it is over {MAX_BYTES:,} bytes.")
    try:
        found = json.loads(content)  # From bytes, which also reads the UTF-16 that PowerShell saves.
    except (ValueError, RecursionError):
        raise InvalidInput(f"{wrong}: it is not JSON.") from None
    if not isinstance(found, dict) or found.get("report") != kind:
        raise InvalidInput(f"{wrong}.")
    if found.get("format") != 1:
        raise InvalidInput(f"{path} is in format {found.get('format')!r}, and this release reads format 1.")
    try:
        return shape.model_validate(found)
    except ValidationError as error:
        first = error.errors()[0]
        raise InvalidInput(f"{wrong}: {'.'.join(map(str, first['loc']))}: {first['msg']}.") from None
