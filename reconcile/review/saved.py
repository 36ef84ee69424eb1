"""Reading the JSON that an earlier `audit` or `drill` printed."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from reconcile.errors import InvalidInput

MAX_BYTES = 20_000_000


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


class SavedFinding(BaseModel):
    stage: str
    status: str
    text: str


class SavedResult(BaseModel):
    operation: str
    version: int
    fingerprint: str
    test: str
    status: str
    findings: list[SavedFinding]


class Drill(BaseModel):
    results: list[SavedResult]


def baseline(path: str) -> Baseline:
    return _read(path, "audit", Baseline)


def drill(path: str) -> Drill:
    return _read(path, "drill", Drill)


def _read(path: str, kind: str, shape: type[BaseModel]) -> Any:
    wrong = f"{path} is not the output of `reconcile {kind} --json`"
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InvalidInput(f"{wrong}: it is over {MAX_BYTES:,} bytes.")
        found = json.loads(content)  # From bytes, which also reads the UTF-16 that PowerShell saves.
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}.") from None
    except InvalidInput:
        raise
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
