"""The seven named tests, which of them apply to a stage, and the result that a drill gives."""

import hashlib
import inspect
from dataclasses import dataclass, field

from django.utils.translation import gettext as _

from reconcile.core import registry
from reconcile.core.definitions import OperationDefinition, StageDefinition
from reconcile.review import source

PASSED, FAILED, NOT_APPLICABLE = "passed", "failed", "not_applicable"
UNVERIFIED = "unverified"  # Nothing went wrong in sight, but some traffic was out of it.

# Each drill's name and description, by the id under which its results are saved.
TESTS = {
    "JOB-T1": ("duplicate-start", "Delivered twice at once, then replayed"),
    "JOB-T2": ("crash", "Killed before the enqueue, after the provider accepted, and before recording"),
    "JOB-T3": ("late-webhook", "Late and repeated callbacks"),
    "JOB-T4": ("out-of-retries", "Retries used up"),
    "JOB-T5": ("size-limit", "The largest request allowed, and one over"),
    "EXT-T1": ("slow-provider", "A slow, failing and throttling provider"),
    "EXT-T2": ("bulk-load", "A bulk job beside interactive work"),
}
NAMES = {test: name for test, (name, _description) in TESTS.items()}


@dataclass
class Finding:
    stage: str  # Blank where it is about the whole operation.
    status: str
    text: str


@dataclass
class Result:
    operation: str
    version: int
    fingerprint: str
    test: str  # The drill's id.
    findings: list[Finding] = field(default_factory=list)

    @property
    def test_name(self) -> str:
        return NAMES.get(self.test, self.test)  # A later release may have saved a drill that this one lacks.

    @property
    def status(self) -> str:
        return worst({finding.status for finding in self.findings})

    def said(self, status: str) -> list[str]:
        chosen = (finding for finding in self.findings if finding.status == status)
        return [f"{finding.stage}: {finding.text}" if finding.stage else finding.text for finding in chosen]


def worst(statuses: set[str]) -> str:
    return next((status for status in (FAILED, UNVERIFIED, PASSED) if status in statuses), NOT_APPLICABLE)


def host_operations() -> list[OperationDefinition]:
    """Reconcile's own, such as alerts, are left out."""
    found = registry.hosts_definitions()
    return sorted(found, key=lambda operation: (operation.name, operation.version))


def why_not_drilled(operation: OperationDefinition) -> str:
    if any(stage.remote for stage in operation.stages.values()):
        return _("Another service runs some of its steps.")
    if not operation.samples:
        return _("It declares no samples.")
    return ""


def tests_for(stage: StageDefinition) -> list[str]:
    """A function that gives samples is not run, so a `Limit` among those is not seen."""
    provider, samples = stage.provider, stage.operation.samples
    applies = {
        "late-webhook": provider and provider.webhook,
        "size-limit": isinstance(samples, list | tuple) and any(hasattr(each, "over") for each in samples),
        "slow-provider": provider,
        "bulk-load": provider and provider.rate,
    }
    tests = [test for test, name in NAMES.items() if applies.get(name, True)]
    return [] if stage.undoes or why_not_drilled(stage.operation) else tests


def fingerprint(operation: OperationDefinition) -> str:
    """Changes with the stages' own functions, and not with the helpers that they call."""
    parts = [operation.name, str(operation.version)]
    for stage in operation.stages.values():
        parts += [stage.name, stage.provider_name, *stage.after]
        for function in filter(None, (stage.send, stage.lookup_function, stage.on_change_function)):
            try:
                parts.append(inspect.getsource(source.unwrapped(function)))
            except (OSError, TypeError):
                parts.append("")
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]
