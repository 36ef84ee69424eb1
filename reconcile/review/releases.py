"""What the last release's workers could not read, and what this release's no longer can."""

from collections.abc import Callable, Iterator

from django.utils.translation import gettext as _

from reconcile.core import registry
from reconcile.review.live import subject_of
from reconcile.review.risks import HIGH, Risk
from reconcile.review.saved import Baseline, SavedOperation, SavedStage

CODES = frozenset({"old_workers_cannot_read", "new_workers_cannot_read", "input_changed"})


def _handlers(release: Baseline, *, queued: bool) -> dict[str, tuple[SavedOperation, SavedStage]]:
    return {
        registry.handler_name(operation.name, version, stage.name, stage.provider): (operation, stage)
        for operation in release.operations
        for version in ([operation.version] if queued else operation.reads)
        for stage in operation.stages
    }


def risks(old: Baseline, new: Baseline, unfinished: Callable[[str], list[str]]) -> Iterator[Risk]:
    old_reads, new_reads = _handlers(old, queued=False), _handlers(new, queued=False)
    for handler, (operation, stage) in _handlers(new, queued=True).items():
        if handler not in old_reads:
            summary = _("The last release cannot run it: %(why)s. After a rollback it would wait for ever.")
            fix = _("Declare it in one release, with reads=[...] for a version, and start it in the next.")
            why, evidence = {"why": _difference(old, operation, stage)}, [stage.place, handler]
            yield Risk("old_workers_cannot_read", HIGH, subject_of(handler), summary % why, evidence, fix)
    was_queued = _handlers(old, queued=True)
    for handler, (_operation, stage) in old_reads.items():
        # A version that the last release only read may go, once no such work is left.
        if handler not in new_reads and ((waiting := unfinished(handler)) or handler in was_queued):
            summary = _("This release cannot run it, so work that is queued for it would wait for ever.")
            fix = _("Keep the old version declared, or list it in reads=[...], until that work has finished.")
            evidence = [stage.place, handler, *waiting]
            yield Risk("new_workers_cannot_read", HIGH, subject_of(handler), summary, evidence, fix)
    before = {(earlier.name, earlier.version): earlier.sample_fields for earlier in old.operations}
    for operation in new.operations:
        fields = before.get((operation.name, operation.version))
        if fields and operation.sample_fields and (changed := set(fields) ^ set(operation.sample_fields)):
            summary = _("The fields of its samples changed, and its version did not: %(fields)s.")
            places = [stage.place for stage in operation.stages[:1]]
            fix = _("Raise its version, so that no worker gets input that it does not understand.")
            which = {"fields": ", ".join(sorted(changed))}
            yield Risk("input_changed", HIGH, operation.name, summary % which, places, fix)


def _difference(old: Baseline, operation: SavedOperation, stage: SavedStage) -> str:
    namesakes = [earlier for earlier in old.operations if earlier.name == operation.name]
    readers = [earlier for earlier in namesakes if operation.version in earlier.reads]
    if not namesakes:
        return _("the operation is new")
    if not readers:
        return _("version %(version)d is new") % {"version": operation.version}
    if any(earlier.name == stage.name for earlier in readers[0].stages):
        return _("its provider has changed")
    return _("the stage is new")
