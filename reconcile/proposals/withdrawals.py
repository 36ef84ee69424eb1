"""What a withdrawal cannot take back. People are shown it beforehand, and afterwards each has a case."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

from django.db.models import Max, Q, prefetch_related_objects
from django.utils.translation import gettext

from reconcile.cases import findings, wording
from reconcile.core import proofs
from reconcile.core.reasons import _
from reconcile.core.states import REDOABLE, Risk, State, Status
from reconcile.db import clock
from reconcile.engine import undos, withdrawal
from reconcile.engine.batch import StageBatch
from reconcile.engine.situations import money_of
from reconcile.engine.withdrawal import Withdrawal
from reconcile.models import OperationRecord, Stage
from reconcile.proposals import drafts

REASON = "withdrawn"
# The key of each case begins with this, its cause, and a colon.
KEY = "withdrawn:"
CAUSES = {
    "later_sent": _("It ran after an earlier stage that counted as done on the withdrawn evidence."),
    "went_on": _("Its parent or an undo had waited for it, and was sent on the withdrawn evidence."),
    "sent_again": _("It was sent again because of evidence that is withdrawn. Check what each attempt did."),
    "other_amount": _(
        "Its amount was corrected because of evidence that is withdrawn. "
        "It may have happened with an earlier amount."
    ),
    "held": _(
        "Without the evidence it would be sent, so withdrawing it pauses the work until that is resumed."
    ),
    "parent_held": _(
        "Without the evidence its parent would go on, so withdrawing it pauses that until it is resumed."
    ),
    "listed": _("The withdrawn statement listed it, so no redo is safe until this case is closed."),
    "agreed": _("A statement says the same as the evidence that was withdrawn. Check at the provider."),
    "unjudged": _("Its history cannot be weighed again, so it keeps its state. Record its true outcome."),
}
SENT = ("later_sent", "went_on", "sent_again")
BLOCK_A_SAFE_REDO = ("listed", "agreed", "unjudged")
MOST_NAMED = 20


def caused_by(*causes: str) -> Q:
    """The cases that withdrawals opened for any of these causes."""
    return Q(*(("key__startswith", f"{KEY}{cause}:") for cause in causes), _connector=Q.OR)


ONLY_PAUSED = caused_by("held", "parent_held")  # The work was paused before it could be sent.


class Leftover(NamedTuple):
    stage: Stage
    cause: str
    money: tuple[int, str] | None = None  # If that is not the stage's own.


@dataclass
class Forecast:
    moves: Counter[tuple[str, str]] = field(default_factory=Counter)  # By the states before and after.
    causes: Counter[str] = field(default_factory=Counter)
    named: list[Leftover] = field(default_factory=list)  # The first few.
    totals: Counter[str] = field(default_factory=Counter)  # The money of the stages that change.
    may_be_fewer: bool = False  # Other evidence may take the place of what is withdrawn.

    def add(self, batch: StageBatch, results: list[Withdrawal], listed: Collection[int] = ()) -> None:
        for result in results:
            stage = result.stage
            if result.state_before != stage.state:
                self.moves[result.state_before, stage.state] += 1
            if result.changed and stage.currency:
                self.totals[stage.currency] += abs(stage.amount or 0)
        found = leftovers(batch, results, withdrawal.sends_set_free(batch, results), listed)
        self.causes.update(leftover.cause for leftover in found)
        self.named = [*self.named, *found][:MOST_NAMED]

    @property
    def sent(self) -> int:
        return sum(self.causes[cause] for cause in SENT)

    def changes(self) -> list[str]:
        sentence = gettext("Stages that go from %(before)s back to %(after)s: %(count)s.")
        return [
            sentence % {"count": self._figure(number), "before": _state(before), "after": _state(after)}
            for (before, after), number in sorted(self.moves.items())
        ]

    def warnings(self) -> list[str]:
        sentence = gettext("%(reason)s Stages that get a case for this: %(count)s.")
        counted = sorted(self.causes.items())
        return [sentence % {"count": self._figure(n), "reason": gettext(CAUSES[why])} for why, n in counted]

    def _figure(self, number: int) -> str:
        return gettext("at most %s") % f"{number:,}" if self.may_be_fewer else f"{number:,}"


def _state(code: str) -> str:
    return wording.label(code).lower()


def trial_batch(stage_ids: Iterable[int]) -> StageBatch:
    """A batch that holds no lock, and must not be flushed."""
    batch = StageBatch(worker=False, skip_on_change=True)
    batch.is_a_trial = True
    operations = Stage.objects.filter(id__in=list(stage_ids)).values("operation_id")
    batch.hold(OperationRecord.objects.filter(id__in=operations))
    return batch


def leftovers(
    batch: StageBatch, results: list[Withdrawal], held: list[Stage], listed: Collection[int] = ()
) -> list[Leftover]:
    """`listed` are the ids of stages whose effect the withdrawn rows showed."""
    found = [Leftover(stage, "held") for stage in held]
    found += [Leftover(stage, "parent_held") for stage in withdrawal.children_set_free(batch, results)]
    found += [Leftover(stage, "went_on") for stage in _let_others_go_on(batch, results)]
    for result in results:
        stage = result.stage
        if stage.state != "done":
            found += [Leftover(later, "later_sent") for later in result.later_sent]
        if result.sent_again:
            found.append(Leftover(stage, "sent_again"))
        if money := _earlier_money(result):
            found.append(Leftover(stage, "other_amount", money))
        if not result.judged and result.had_weight and not stage.operation.erased_at:
            found.append(Leftover(stage, "unjudged"))
    stages = (batch.stages[stage_id] for stage_id in sorted(listed) if stage_id in batch.stages)
    found += [Leftover(stage, "listed") for stage in stages if _is_taken_for_absent(batch, stage)]
    return list(dict.fromkeys(found))


def _earlier_money(result: Withdrawal) -> tuple[int, str] | None:
    """The largest amount, other than its present one, that it had while the evidence stood."""
    stage, amounts = result.stage, set()
    for input in map(stage.operation.input_after, result.earlier_inputs):
        if stage.definition and (money := money_of(stage.definition, input)):
            amounts.add((money["amount"], money["currency"]))
    return max(amounts - {(stage.amount, stage.currency)}, key=lambda money: abs(money[0]), default=None)


def _is_in_the_way_again(batch: StageBatch, result: Withdrawal) -> bool:
    """Of abandoned work, whose undos wait until this stage is known to have had no effect."""
    stage = result.stage
    was_ruled_out = result.changed and result.state_before in (State.MISSING, State.FAILED, State.CANCELLED)
    is_wanted_gone = stage.operation.abandoned_at and not stage.is_undo
    return bool(was_ruled_out and is_wanted_gone) and not undos.is_clear(
        stage, batch.stages_of[stage.operation_id]
    )


def _let_others_go_on(batch: StageBatch, results: list[Withdrawal]) -> Iterator[Stage]:
    """A parent waits for its child, and an undo for the one before it, though neither is named in `after`."""
    in_the_way = [each for each in results if _is_in_the_way_again(batch, each)]
    results = [each for each in results if each.state_before == "done" != each.stage.state]
    results = [each for each in results if each.stage.is_undo or each.stage.operation.parent_id] + in_the_way
    records = [each.stage.operation for each in results]
    prefetch_related_objects(records, "parent__parent")
    sent: defaultdict[int, list[Any]] = defaultdict(list)
    family = Stage.objects.filter(
        operation__in={one for each in records for one in (each, *each.ancestors())}
    )
    for other in family.annotate(sent_at=Max("attempts__started_at")).exclude(sent_at=None):
        sent[other.operation_id].append(other)
    for result, record in zip(results, records, strict=True):
        stage = result.stage
        siblings = batch.stages_of[record.id]
        waiting = [each for each in sent[record.id] if each.is_undo and _holds_up(stage, each, siblings)]
        if record.status in (Status.DONE, Status.UNDONE):
            for child, parent in pairwise([record, *record.ancestors()]):
                waiting += [each for each in sent[parent.id] if _waits_for(each, child.parent_stage)]
        if any(each.sent_at >= result.evidence[0].at for each in waiting):
            yield stage


def _holds_up(stage: Stage, undo: Stage, siblings: dict[str, Stage]) -> bool:
    if stage.is_undo:
        return undo != stage
    return stage in undos.in_the_way(siblings[undo.facts.undoes], siblings)


def _waits_for(stage: Stage, name: str | None) -> bool:
    return stage.is_undo or stage.definition is None or name in stage.definition.ancestors


def _is_taken_for_absent(batch: StageBatch, stage: Stage) -> bool:
    """A row that was misread in one column may be right that the effect exists."""
    if stage.state not in REDOABLE or stage.definition is None:
        return False
    proof = proofs.assess(batch.situation(stage))
    return proof.risk == Risk.SAFE and proof.why != "deduplicated"


def open_cases(found: list[Leftover], source: str, details: dict[str, int]) -> int:
    """After the batch is flushed. `source` names what was withdrawn."""
    doubted = [each.stage.id for each in found if each.cause in BLOCK_A_SAFE_REDO]
    drafts.discard(doubted, "changed", clock.now())
    cases = []
    for stage, cause, money in found:
        amount, currency = money or (None, "")
        key = f"{KEY}{cause}:{source}:{stage.id}"
        cases.append(
            findings.Finding(
                key,
                REASON,
                CAUSES[cause],
                stage_id=stage.id,
                details=details,
                amount=amount,
                currency=currency,
            )
        )
    return len(findings.open_many(cases))
