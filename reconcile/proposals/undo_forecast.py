"""What abandoning an operation would do to each of its stages, and the sentences that say so."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from django.db.models import Count, QuerySet, Sum
from django.db.models.functions import Abs
from django.utils.translation import get_language
from django.utils.translation import gettext as _

from reconcile import money
from reconcile.cases import doubt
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
    may_be_twice = facts.risks and stage.state in (State.DONE, *_UNDER_WAY)
    return bool(is_wrong or may_be_twice or stage.concern in (Concern.DUPLICATE, Concern.CONTRADICTION))


def forecast(record: OperationRecord) -> list[str]:
    return sentences(list(parts_of(OperationRecord.objects.filter(id=record.id), Pauses.load())))


def sentences(parts: list[Part]) -> list[str]:
    said, beside = [], []
    for place, part in enumerate(parts):
        what = part.name if part.count == 1 else f"{part.count:,} × {part.name}"
        if part.currency:
            what += f" ({money.format_money(part.amount, part.currency, get_language() or 'en')})"
        if part.has_undo and part.may_stand:  # What holds its undo back holds back those before it too.
            beside += [each for each in parts[place + 1 :] if _is_beside(part, each)]
        said.append(_sentence(part, parts[:place], beside if part.has_undo else []) % {"what": what})
    if any(part.needs_a_person or (part.may_stand and not part.has_undo) for part in parts):
        return [*said, _("From then on nothing else can be sent or redone.")]
    if not any(part.may_stand and part.has_undo for part in parts):
        return [*said, _("Nothing has to be undone so far. From then on nothing else can be sent or redone.")]
    return [*said, _("They will be undone in this order. From then on nothing else can be sent or redone.")]


def _is_beside(part: Part, other: Part) -> bool:
    """Whether it, or the stage that started its operation, does not come after the other."""
    if not (part.definition and other.definition):
        return False
    for stage in other.definition.operation.stages.values():
        if stage is part.definition or part.definition.operation in stage.descendants:
            return other.definition.name not in stage.ancestors
    return False


def _sentence(part: Part, later: list[Part], beside: list[Part]) -> str:
    if part.was_abandoned:
        return _("%(what)s was abandoned earlier, and is not yet undone. Earlier stages wait for that.")
    without_undo = [each for each in (*later, *beside) if each.may_stand and not each.has_undo]
    in_the_way = [each for each in without_undo if each.is_final]
    if in_the_way and part.may_stand:
        if part.has_undo and part.of_children and all(final.of_children for final in in_the_way):
            return _("%(what)s will be undone only where nothing after it stays.")  # Each child goes alone.
        return _("%(what)s will not be undone.")
    if part.needs_a_person and not part.is_final:
        return _("%(what)s may not be wholly undone. Nothing before it is, until a person settles that.")
    if part.state not in (State.DONE, *_UNDER_WAY):
        return _("%(what)s will be stopped.")
    if not part.may_stand:
        return _("%(what)s may stay as it is.")
    if part.is_final:
        return _("%(what)s cannot be undone, so nothing before it is. It gets a case.")
    # Each child goes alone, so what holds one back says nothing of the others.
    first = [each for each in later if each.needs_a_person or each.was_abandoned]
    if part.state == State.DONE and any(not (part.of_children and each.of_children) for each in first):
        return _("%(what)s will be undone only after that.")
    if part.state == State.DONE and without_undo:
        return _(
            "%(what)s will be undone, unless something that cannot be undone turns out to have happened."
        )
    if part.state == State.DONE:
        return _("%(what)s will be undone.")
    if part.has_undo:
        return _("%(what)s will be settled first, and undone if it happened.")
    return _("%(what)s will be settled first. If it happened, neither it nor anything before it is undone.")
