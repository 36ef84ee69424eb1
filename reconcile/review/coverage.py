"""The seven named tests, which of them apply to a stage, and what a drill's result is about."""

import hashlib
import inspect

from django.utils.translation import gettext as _

from reconcile.core import registry
from reconcile.core.definitions import OperationDefinition, StageDefinition
from reconcile.review import source

TESTS = {
    "JOB-T1": "Delivered twice at once, then replayed",
    "JOB-T2": "Killed before the enqueue, after the provider accepted, and before recording",
    "JOB-T3": "Late and repeated callbacks",
    "JOB-T4": "Retries used up",
    "JOB-T5": "The largest request allowed, and one over",
    "EXT-T1": "A slow, failing and throttling provider",
    "EXT-T2": "A bulk job beside interactive work",
}
PASSED, FAILED, NOT_APPLICABLE = "passed", "failed", "not_applicable"


def host_operations() -> list[OperationDefinition]:
    """Reconcile's own, such as alerts, are left out."""
    found = registry.hosts_definitions()
    return sorted(found, key=lambda operation: (operation.name, operation.version))


def why_not_drilled(operation: OperationDefinition) -> str:
    if any(stage.remote for stage in operation.stages.values()):
        return _("Another service polls for its steps, so no worker runs them.")
    if not operation.samples:
        return _("It declares no samples.")
    return ""


def tests_for(stage: StageDefinition) -> list[str]:
    """JOB-T5 is left out: only running the samples would tell whether they hold a `Limit`."""
    provider = stage.provider
    applies = {
        "JOB-T3": provider and provider.webhook,
        "JOB-T5": False,
        "EXT-T1": provider,
        "EXT-T2": provider and provider.rate,
    }
    return [] if why_not_drilled(stage.operation) else [test for test in TESTS if applies.get(test, True)]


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
