"""Recording new work, in the caller's own transaction."""

import json
from collections.abc import Iterable, Mapping, Sized
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any

from django.db import transaction

from reconcile import conf
from reconcile.core import registry, tracing
from reconcile.core.definitions import OperationDefinition
from reconcile.core.facts import AttemptResult, PossibleSend
from reconcile.core.identity import canonical, checked_text, checked_time, digest_of, field_of, identity_of
from reconcile.core.reasons import _
from reconcile.core.redaction import scrub
from reconcile.core.states import WORKER_LANES, Lane, Source, State, Status, Step
from reconcile.db import bulk, clock, django_internals
from reconcile.engine import accounts, subjects, wake
from reconcile.engine.batch import EvidenceKind, locked_batch
from reconcile.engine.capacity import depth
from reconcile.engine.situations import derived_reference, money_of
from reconcile.errors import DefinitionError, InvalidInput, KeyConflict, LimitExceeded
from reconcile.models import OperationRecord, Stage

CHUNK = 500
NO_REFERENCE = _("No original reference was given, so not finding it proves nothing.")


@dataclass(frozen=True)
class Request:
    key: Any
    input: Any = None
    tenant: Any = None
    expires_at: datetime | None = None
    references: Mapping[str, Any] | None = None  # Given, even empty, for work that is adopted.
    reason: str = ""  # Why it was adopted.
    started_at: datetime | None = None
    run_at: datetime | None = None
    accounts: Mapping[str, Any] | None = None  # Those that adopted work was sent to, by provider.


def start(
    definition: OperationDefinition,
    request: Request,
    *,
    lane: str | None = None,
    batch: str = "",
    waking: bool = True,
) -> OperationRecord:
    """The record's `created` attribute says whether this call made it."""
    with transaction.atomic():
        (row,), made = _insert(definition, [request], lane or definition.lane, batch, waking)
        if made and request.references is not None:
            _mark_adopted(made[row["identity"]], request)
        if made and request.references is None:
            (whole,) = bulk.with_defaults(OperationRecord, [{"id": made[row["identity"]], **row}])
            record = django_internals.as_loaded(OperationRecord, whole)
        else:
            record = OperationRecord.objects.get(identity=row["identity"])
    record.created = bool(made)  # type: ignore[attr-defined]
    return record


def start_many(
    definition: OperationDefinition,
    items: Iterable[Mapping[str, Any]],
    *,
    tenant: Any,
    lane: str,
    batch: str,
    run_at: datetime | None = None,
    parent: bulk.Row | None = None,
    expires_by: datetime | None = None,
) -> int:
    """Starts every item, or none if one is refused. Returns how many were new."""
    limit = conf.options().max_batch
    too_many = LimitExceeded(f"A batch may hold at most {limit:,} operations (MAX_BATCH).", "MAX_BATCH")
    if isinstance(items, Sized) and len(items) > limit:
        raise too_many
    shared = {"tenant": tenant, "run_at": run_at}
    requests = (_request_from(item, number, shared) for number, item in enumerate(items, 1))
    seen = new = 0
    with transaction.atomic():
        while chunk := list(islice(requests, CHUNK)):
            seen += len(chunk)
            if seen > limit:
                raise too_many
            new += len(_insert(definition, chunk, lane, batch, not new, parent, expires_by)[1])
    return new


def _request_from(item: Mapping[str, Any], number: int, shared: dict[str, Any]) -> Request:
    allowed = {"key", "input", "tenant", "expires_at", "run_at"}
    if not isinstance(item, Mapping) or "key" not in item or item.keys() - allowed:
        raise InvalidInput(
            f'Item {number} must be a dict of "key" and any of "input", "tenant", "expires_at" and "run_at".'
        )
    return Request(**{**shared, **item})


def _insert(
    definition: OperationDefinition,
    requests: list[Request],
    lane: str,
    batch: str,
    waking: bool = True,
    parent: bulk.Row | None = None,
    expires_by: datetime | None = None,
) -> tuple[list[bulk.Row], dict[str, int]]:
    if not definition.stages:
        raise DefinitionError(
            f"Operation {definition.name!r} has no stages. Is their module named stages.py?"
        )
    if lane not in WORKER_LANES:
        raise InvalidInput(f'The lane is "interactive" or "bulk", not {lane!r}.')
    time = clock.time_now()
    shared = {
        "lane": lane,
        "batch": checked_text(batch, "batch"),
        "trace": tracing.current(),
        **(parent or {}),
    }
    wanted = [{**_operation_row(definition, request, time), **shared} for request in requests]
    if expires_by:
        for row in wanted:
            row["expires_at"] = min(row["expires_at"] or expires_by, expires_by)
    made = bulk.insert_new(OperationRecord, wanted, "identity")

    unclaimed, stages, repeats, on_subjects = dict(made), [], [], {}
    assigner, has_accounts = accounts.Assigner(), definition.has_accounts
    for request, row in zip(requests, wanted, strict=True):
        if operation_id := unclaimed.pop(row["identity"], 0):
            rows = _stage_rows(definition, operation_id, row, request.references or {})
            if has_accounts or request.accounts:
                assigner.assign(rows, _named_accounts(definition, request), row["adopted"])
            stages += rows
            if row["subject"] and not row["adopted"]:
                on_subjects[operation_id] = (row["tenant"], row["subject"])
        else:
            repeats.append(row)
    _refuse_conflicts(repeats)
    if made:
        if not definition.urgent:  # A full lane is when an alert matters most.
            now = clock.as_datetime(time)
            depth.make_room(lane, sum(stage["due_at"] == now for stage in stages))
        bulk.insert(Stage, stages)
        assigner.save()
        subjects.admit(on_subjects)
        if waking:
            only = stages[0]["operation_id"] if len(requests) == 1 and not wanted[0]["run_at"] else 0
            wake.lane(lane, {stage["provider"] for stage in stages if stage["step"]}, only)
    return wanted, made


def _named_accounts(definition: OperationDefinition, request: Request) -> dict[str, str]:
    named, providers = request.accounts or {}, (stage.provider for stage in definition.stages.values())
    allowed = sorted({provider.name for provider in providers if provider and provider.accounts})
    if not isinstance(named, Mapping) or named.keys() - allowed:
        listed = ", ".join(allowed) or "it has none"
        raise InvalidInput(f"accounts must be a dict whose keys are providers that have accounts: {listed}.")
    return {name: checked_text(named[name], f"account at {name}", required=True) for name in named}


def _operation_row(definition: OperationDefinition, request: Request, time: float) -> bulk.Row:
    options = conf.options()
    key, tenant = checked_text(request.key, "key", required=True), checked_text(request.tenant, "tenant")
    text = canonical(
        {} if request.input is None else request.input, options.max_input_bytes, options.max_input_depth
    )
    value = json.loads(text)
    expires = checked_time(request.expires_at, "expires_at")
    run_at = checked_time(request.run_at, "run_at")
    run_at = run_at if run_at > time else 0
    if run_at and expires and expires <= run_at:
        raise InvalidInput("expires_at is not later than run_at, so the work could never be sent.")
    if not expires and definition.expires_after:
        began = run_at or min(checked_time(request.started_at, "started_at") or time, time)
        expires = began + definition.expires_after
    subject = field_of(value, definition.subject) if definition.subject else ""
    subject_label = f"subject, input[{definition.subject!r}],"
    return {
        "identity": identity_of(definition.name, tenant, key),
        "name": definition.name,
        "version": definition.version,
        "tenant": tenant,
        "key": key,
        "input": value,
        "input_digest": digest_of(text),
        "status": Status.PENDING,
        "team": definition.team,
        "subject": checked_text(subject, subject_label, required=bool(definition.subject)),
        "adopted": request.references is not None,
        "created_at": clock.as_datetime(time),
        "expires_at": clock.as_datetime(expires) if expires else None,
        "run_at": clock.as_datetime(run_at) if run_at else None,
    }


def _stage_rows(
    definition: OperationDefinition, operation_id: int, row: bulk.Row, references: Mapping[str, Any]
) -> list[bulk.Row]:
    if not isinstance(references, Mapping) or references.keys() - definition.stages.keys():
        raise InvalidInput(f"references must be a dict whose keys are among: {', '.join(definition.stages)}.")
    fence = registry.FENCE if "parent_id" in row or definition.has_accounts else ""
    return [
        {
            "operation_id": operation_id,
            "name": name,
            "position": position,
            "after": " ".join(stage.after),
            "handler": registry.handler_name(definition.name, definition.version, name, stage.provider_name)
            + fence,
            "provider": stage.provider_name,
            "account": stage.provider.account if stage.provider else "",
            "tenant": row["tenant"],
            **money_of(stage, row["input"]),
            "reference": checked_text(references[name], f"reference of {name}", required=True)
            if name in references
            else derived_reference(row["identity"], row["input_digest"], name),
            "state": State.WAITING if stage.after else State.READY,
            "changed_at": row["created_at"],
            "lane": Lane.REMOTE if Step.SEND in stage.remote else row["lane"],
            "step": "" if stage.after else Step.SEND,
            "due_at": None if stage.after else row["run_at"] or row["created_at"],
            "known": {"retry_at": row["run_at"].timestamp()} if row["run_at"] and not stage.after else {},
            "review_at": row["expires_at"] if stage.provider else None,
        }
        for position, (name, stage) in enumerate(definition.stages.items())
    ]


def _refuse_conflicts(repeats: list[bulk.Row]) -> None:
    if not repeats:
        return
    existing = OperationRecord.objects.filter(identity__in=[row["identity"] for row in repeats])
    digests = dict(existing.values_list("identity", "input_digest"))
    for row in repeats:
        if digests[row["identity"]] != row["input_digest"]:
            raise KeyConflict(
                f"{row['name']} {row['key']!r} was already started with other input. "
                "Repeat the same input, or give different work a key of its own."
            )


def _mark_adopted(operation_id: int, request: Request) -> None:
    """Other code may have sent any of its stages, so each begins in doubt."""
    since, why = checked_time(request.started_at, "started_at"), scrub(str(request.reason or ""))[:500]
    with locked_batch() as batch:
        batch.lock([operation_id])
        for stage in list(batch.stages.values()):
            facts = batch.edit(stage)
            facts.adopted = PossibleSend(min(since, batch.time), batch.time, AttemptResult.LAPSED)
            facts.unreferenced = bool(stage.provider) and stage.name not in (request.references or {})
            reason = NO_REFERENCE if facts.unreferenced else ""
            details = {"why": why} if why and not stage.position else {}
            batch.add_evidence(stage, EvidenceKind.ADOPTED, Source.ENGINE, reason, details=details)
