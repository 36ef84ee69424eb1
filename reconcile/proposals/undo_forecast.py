"""Where each stage of an operation stands, for the person who decides whether to abandon it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from django.db.models import Count, QuerySet, Sum
from django.db.models.functions import Abs
from django.utils.translation import get_language
from django.utils.translation import gettext as _

from reconcile import money
from reconcile.cases import doubt, wording
from reconcile.core import registry
from reconcile.core.definitions import StageDefinition
from reconcile.core.states import Concern, State, Status
from reconcile.db import clock
from reconcile.engine.capacity.pauses import Pauses
from reconcile.models import OperationRecord, Stage

_UNDER_WAY = (State.SENDING, State.ACCEPTED, State.UNKNOWN)


@dataclass(frozen=True)
class Part:
    """Stages that are alike in their declaration, state and currency."""

    definition: StageDefinition | None
    name: str
    state: str
    count: int
    amount: int
    currency: str
    needs_a_person: bool = False  # What stands may be more, or other, than its undo takes back.
    of_children: bool = False
    was_abandoned: bool = False  # Whole children, whose undoing began earlier and has not ended.

    @property
    def may_stand(self) -> bool:
        matters = self.definition is None or self.definition.must_be_undone
        return matters and self.state in (State.DONE, *_UNDER_WAY)

    @property
    def has_undo(self) -> bool:
        return self.definition is not None and self.definition.undo_stage is not None

    @property
    def is_final(self) -> bool:
        return self.may_stand and self.state == State.DONE and not self.has_undo

    @property
    def is_an_obstacle(self) -> bool:
        return self.needs_a_person or (self.may_stand and not self.has_undo)


def parts_of(records: QuerySet[OperationRecord], pauses: Pauses | None = None) -> Iterator[Part]:
    """In the order of undoing. A stage that has children is given as their stages.

    With `pauses` it also reads single stages, to tell apart those that will not simply be stopped or undone.
    """
    found = Stage.objects.filter(operation__in=records).values_list(
        "position", "operation__name", "name", "handler", "state", "currency"
    )
    rows = sorted(found.annotate(number=Count("id"), moved=Sum(Abs("amount"))), key=lambda row: row[:6])
    met: set[StageDefinition] = set()
    for position, operation, name, handler, state, currency, number, moved in reversed(rows):
        definition = registry.handlers.get(handler)
        if definition and definition.child:
            children = OperationRecord.objects.filter(parent__in=records, parent_stage=name)
            if definition not in met and (parts := _of_children(children, definition.child.name, pauses)):
                met.add(definition)
                yield from parts
            if definition in met:
                continue
        part = Part(definition, f"{operation} / {name}", state, number, int(moved or 0), currency)
        if pauses:
            alike = Stage.objects.filter(operation__in=records, operation__name=operation, position=position)
            alike = alike.filter(name=name, handler=handler, state=state, currency=currency)
            yield from _split(part, alike, pauses)
        else:
            yield part


def _of_children(children: QuerySet[OperationRecord], name: str, pauses: Pauses | None) -> list[Part]:
    rest = children.filter(abandoned_at=None)
    parts = list(parts_of(rest, pauses)) if rest.exists() else []
    if pauses and (count := children.exclude(abandoned_at=None).exclude(status=Status.UNDONE).count()):
        parts.append(Part(None, name, State.UNKNOWN, count, 0, "", was_abandoned=True))
    return [replace(each, of_children=True) for each in parts]


def _split(part: Part, stages: QuerySet[Stage], pauses: Pauses) -> list[Part]:
    """A stage whose send a restore may have forgotten is told of as one in doubt."""
    if not (doubt.follows_a_restore(pauses) and part.state in (State.WAITING, State.READY)):
        stages = stages.filter(troubled=True)
    wrong, doubted, now = [], [], clock.now()
    for stage in stages.select_related("operation__parent").iterator():
        if _needs_a_person(stage):
            wrong.append(abs(stage.amount or 0))
        elif pauses.may_have_forgotten(stage, now) or doubt.may_have_been_redone(stage, pauses):
            doubted.append(abs(stage.amount or 0))
    apart = wrong + doubted
    parts = [
        replace(part, count=part.count - len(apart), amount=part.amount - sum(apart)),
        replace(part, state=State.UNKNOWN, count=len(doubted), amount=sum(doubted)),
        replace(part, needs_a_person=True, count=len(wrong), amount=sum(wrong)),
    ]
    return [each for each in parts if each.count > 0]


def _needs_a_person(stage: Stage) -> bool:
    definition, facts = stage.definition, stage.facts
    if definition is None or not definition.must_be_undone:
        return False
    is_wrong = facts.mismatched and (facts.risks or not definition.replaceable)
    may_be_twice = facts.a_redo_may_have_duplicated and stage.state in (State.DONE, *_UNDER_WAY)
    return bool(is_wrong or may_be_twice or stage.concern in (Concern.DUPLICATE, Concern.CONTRADICTION))


def forecast(record: OperationRecord) -> list[str]:
    """Where each stage stands, and the rule. Which undos will be sent depends on what is not yet known."""
    parts = list(parts_of(OperationRecord.objects.filter(id=record.id), Pauses.load()))
    said = [
        _sentence(part) % {"what": _what(part), "state": wording.label(part.state).lower()} for part in parts
    ]
    if any(part.of_children and part.is_an_obstacle for part in parts):
        said.append(_("A child that is not wholly undone holds back its parent's earlier undos."))
    if any(part.may_stand and part.has_undo for part in parts):
        said.append(_("Undos are sent in this order, as far as nothing holds them back."))
    elif not any(part.is_an_obstacle for part in parts):
        said.append(_("Nothing has to be undone so far."))
    return [*said, _("From then on nothing else can be sent or redone.")]


def _what(part: Part) -> str:
    what = part.name if part.count == 1 and not part.of_children else f"{part.count:,} × {part.name}"
    if not part.currency:
        return what
    return f"{what} ({money.format_money(part.amount, part.currency, get_language() or 'en')})"


def _sentence(part: Part) -> str:
    if part.was_abandoned:
        return _("%(what)s was abandoned earlier, and is not yet undone.")
    if part.is_final:
        return _("%(what)s is done, and has no undo. In its operation, only what followed it can be undone.")
    if part.needs_a_person:
        return _("%(what)s may not be wholly undone. Earlier undos wait until that is settled.")
    if part.state in (State.WAITING, State.READY):
        return _("%(what)s will be stopped.")
    if part.state not in (State.DONE, *_UNDER_WAY):
        return _("%(what)s is on record as %(state)s.")
    if not part.may_stand:
        return _("%(what)s may stay as it is.")
    if part.state == State.DONE:
        return _("%(what)s is done, and has an undo.")
    if part.has_undo:
        return _("%(what)s may have happened, and has an undo. It is settled first.")
    return _("%(what)s may have happened, and has no undo. If it has, no earlier stage is undone.")
