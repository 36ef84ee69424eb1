"""What a redo's risk rests on, in words for its approver: declarations, rulings and later work."""

from dataclasses import dataclass
from datetime import datetime

from django.utils.translation import gettext as _
from django.utils.translation import gettext_noop

from reconcile.access.masking import Mask
from reconcile.core.states import Source
from reconcile.db import clock
from reconcile.engine import withdrawal
from reconcile.engine.batch import EvidenceKind
from reconcile.models import Evidence, OperationRecord
from reconcile.models.proposals import Item

SHOWN = 10

_DECLARATIONS = {
    "lookup_lag": gettext_noop(
        "The declaration that %(provider)s shows an effect within %(seconds)s s of its attempt (lookup_lag)."
    ),
    "retention": gettext_noop(
        "The declaration that %(provider)s lists an effect for %(seconds)s s (retention)."
    ),
    "dedupes_for": gettext_noop(
        "The declaration that %(provider)s honours a key for %(seconds)s s (dedupes_for)."
    ),
    "errors_end": gettext_noop(
        "The declaration that %(provider)s does not finish a request long after its error (errors_stay_open)."
    ),
    "failures_are_final": gettext_noop(
        "The declaration that %(provider)s never completes what it has called failed (failures_are_final)."
    ),
    "replaceable": gettext_noop("The declaration that doing %(stage)s again does no harm (replaceable)."),
    "one_effect": gettext_noop(
        "The declaration that the function's only effect is one write to %(provider)s (one_effect)."
    ),
    "effects_through_call": gettext_noop(
        "The declaration that every effect at %(provider)s goes through the call (effects_through_call)."
    ),
    "own_refusal": gettext_noop("The word of our own code that it refused %(stage)s and sent nothing."),
    "returned_retry": gettext_noop("The function's word, if it returned Retry, that it had done nothing."),
    "safe_to_repeat": gettext_noop(
        "The declaration that running the task again does no harm (safe_to_repeat)."
    ),
    "restore": gettext_noop("The assumption that the restore lost no more than one redo of %(stage)s."),
    "provider_word": gettext_noop("The word of %(provider)s that it was refused or failed, and stays so."),
}


@dataclass(frozen=True)
class Sentence:
    text: str
    operation_id: int | None = None  # The operation to link to.


def sentences(items: list[Item], at: datetime | None = None) -> list[Sentence]:
    """`at` is when their risk was judged, if not now."""
    declared = dict.fromkeys(
        _(_DECLARATIONS[ground["on"]])
        % {
            "provider": item.provider,
            "stage": item.stage_name,
            "seconds": f"{ground.get('seconds', 0):,.10g}",
        }
        for item in items
        for ground in item.grounds
        if ground["on"] in _DECLARATIONS and (item.provider or ground["on"] == "replaceable")
    )
    return [
        *map(Sentence, declared),
        *_first(_rulings(items, at or clock.now())),
        *_first(_later_work(items)),
    ]


def _first(said: list[Sentence]) -> list[Sentence]:
    more = Sentence(_("And %(count)s more of that kind.") % {"count": f"{len(said) - SHOWN:,}"})
    return said if len(said) <= SHOWN else [*said[:SHOWN], more]


def _rulings(items: list[Item], at: datetime) -> list[Sentence]:
    on_a_ruling = (item for item in items if any(ground["on"] == "ruling" for ground in item.grounds))
    ruled = {item.stage_id: item for item in on_a_ruling if item.stage_id}
    known = Evidence.objects.filter(stage_id__in=ruled, at__lte=at)
    withdrawn = set(map(withdrawal.withdrawn_id, known.filter(kind=EvidenceKind.WITHDRAWN)))
    found = known.filter(source=Source.PERSON, kind__in=["absent", "rejected"]).order_by("id")
    said = []
    for ruling in {row.stage_id: row for row in found if row.id not in withdrawn}.values():
        item = ruled[ruling.stage_id]
        values = {"name": ruling.actor, "what": f"{item.operation.key} / {item.stage_name}"}
        if ruling.kind == "absent":
            sentence = _("The ruling by %(name)s that %(what)s never happened: “%(reason)s”")
        else:
            sentence = _("The ruling by %(name)s that %(what)s failed: “%(reason)s”")
        said.append(Sentence(sentence % {**values, "reason": Mask(item.operation).text(ruling.reason)}))
    return said


def _later_work(items: list[Item]) -> list[Sentence]:
    ids = {other for item in items for ground in item.grounds for other in ground.get("operations", ())}
    sentence = _("Later work on the same subject: %(name)s %(key)s.")
    later = OperationRecord.objects.filter(id__in=ids).order_by("id").values_list("id", "name", "key")
    return [Sentence(sentence % {"name": name, "key": key}, pk) for pk, name, key in later]
