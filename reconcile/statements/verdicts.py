"""The groups, the verdicts within them, and what applying each verdict does."""

import hashlib
import json
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Any, NamedTuple

from django.utils.translation import gettext_lazy as _

from reconcile.core.states import State

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise

    from reconcile.tabular import Row


class StageSummary(NamedTuple):
    """The columns of a stage that a row is compared with."""

    id: int
    reference: str
    provider_ref: str
    state: str
    amount: int | None
    currency: str
    handler: str = ""


class Group(StrEnum):
    AGREED = "agreed"
    SETTLES = "settles"
    DIFFERS = "differs"
    TWICE = "twice"
    ONLY_PROVIDER = "only_provider"
    ONLY_HERE = "only_here"


TITLES = {
    Group.AGREED: _("Agreed"),
    Group.SETTLES: _("Settles an unknown"),
    Group.DIFFERS: _("Differs"),
    Group.TWICE: _("Twice at the provider"),
    Group.ONLY_PROVIDER: _("Only at the provider"),
    Group.ONLY_HERE: _("Only here"),
}


@dataclass(frozen=True)
class MatchVerdict:
    group: Group
    text: "StrOrPromise"
    evidence: bool = False  # Applying gives the row to the engine, which opens any case that follows.
    case: bool = False  # Applying opens a case for what the engine cannot see.

    @property
    def acts(self) -> bool:
        return self.evidence or self.case


VERDICTS = {
    "agreed": MatchVerdict(Group.AGREED, _("Both sides agree.")),
    "earlier": MatchVerdict(Group.AGREED, _("An earlier status, or a try that failed. Another row decides.")),
    "part": MatchVerdict(Group.AGREED, _("A part of one effect. Another row stands for their sum.")),
    "instalment": MatchVerdict(Group.AGREED, _("An instalment, so it is less than our amount.")),
    "happened": MatchVerdict(Group.SETTLES, _("It happened."), evidence=True),
    "taken": MatchVerdict(Group.SETTLES, _("The provider has it, with no final result yet."), evidence=True),
    "refused": MatchVerdict(Group.SETTLES, _("It failed at the provider."), evidence=True),
    "amount": MatchVerdict(Group.DIFFERS, _("The amount differs."), evidence=True),
    "currency": MatchVerdict(Group.DIFFERS, _("The currency differs."), evidence=True),
    "status": MatchVerdict(Group.DIFFERS, _("The status differs."), evidence=True),
    "other_id": MatchVerdict(Group.DIFFERS, _("We have another id on record for it."), evidence=True),
    "failed_otherwise": MatchVerdict(
        Group.DIFFERS, _("It failed, but for another amount than ours."), case=True
    ),
    "no_amount": MatchVerdict(Group.DIFFERS, _("The row has no amount to compare."), case=True),
    "unclear": MatchVerdict(Group.DIFFERS, _("What this status means is not known."), case=True),
    "which_try": MatchVerdict(Group.DIFFERS, _("It failed, but may be a refund or another try."), case=True),
    "whose_refund": MatchVerdict(
        Group.DIFFERS,
        _("It is a refund or dispute, and the reference may be that of its payment."),
        case=True,
    ),
    "contradictory": MatchVerdict(
        Group.DIFFERS, _("The file says both that it failed and that it did not."), case=True
    ),
    "several": MatchVerdict(Group.DIFFERS, _("Its references or ids fit several stages."), case=True),
    "failed_since": MatchVerdict(Group.DIFFERS, _("The provider has also reported that it failed.")),
    "duplicate": MatchVerdict(
        Group.TWICE, _("The provider has more than one, under different ids."), evidence=True
    ),
    "repeated": MatchVerdict(
        Group.TWICE,
        _("It is listed more than once, and no id tells the rows apart."),
        evidence=True,
        case=True,
    ),
    "unrecorded": MatchVerdict(
        Group.ONLY_PROVIDER, _("No stage that was searched has this reference or id."), case=True
    ),
    "opposite": MatchVerdict(
        Group.ONLY_PROVIDER, _("It names our stage, but moves money the other way."), case=True
    ),
    "refund_of": MatchVerdict(
        Group.ONLY_PROVIDER, _("It is a refund or dispute with our reference and another id."), case=True
    ),
    "gives_back": MatchVerdict(
        Group.ONLY_PROVIDER, _("It refunds, disputes or reverses the payment whose id it bears."), case=True
    ),
    "no_effect": MatchVerdict(
        Group.ONLY_PROVIDER, _("It failed, and no stage that was searched has this reference or id.")
    ),
    "bookkeeping": MatchVerdict(Group.ONLY_PROVIDER, _("It was taken for a fee, payout, hold or the like.")),
    "unlisted": MatchVerdict(
        Group.ONLY_HERE, _("We hold that the provider has it, but it is not listed."), case=True
    ),
    "still_unknown": MatchVerdict(
        Group.ONLY_HERE, _("It is not listed. That proves nothing, so it stays unknown."), evidence=True
    ),
}


OF_MONEY = ("amount", "currency")  # The verdicts.


def digest_of(*values: object) -> str:
    """For the token of a row's evidence, or the key of its finding."""
    return "statement:" + hashlib.sha256(json.dumps(values).encode()).hexdigest()[:40]


def verdicts_in(group: Group) -> list[str]:
    return [name for name, verdict in VERDICTS.items() if verdict.group == group]


class MatchedRow(NamedTuple):
    """A row of the file, one of our stages, or both, with the verdict.

    It is stored as a JSON list, so a new field goes at the end, and has a default.
    """

    row: int | None = None
    reference: str = ""
    provider_ref: str = ""
    status: str = ""
    amount: int | None = None
    currency: str = ""
    at: float | None = None
    meaning: str = ""
    kind: str = ""
    verdict: str = ""
    stage: int | None = None
    our_reference: str = ""
    our_provider_ref: str = ""
    our_state: str = ""
    our_amount: int | None = None
    our_currency: str = ""
    lookalikes: tuple[int, ...] = ()
    own_amount: int | None = None  # Of the whole effect, in its own currency, if `amount` is not.
    own_currency: str = ""
    entry: str = ""
    category: str = ""
    direction: str = ""
    found_in_text: bool = False
    rank: int = 0  # Its place, by amount, among the file's rows that cannot be told from it.
    repeat: int = 0  # How many earlier ones of those have exactly its amount.

    @classmethod
    def of(cls, row: "Row", **ours: Any) -> "MatchedRow":
        """The two begin with the same fields, in the same order."""
        from_file: Any = row[:_SHARED_WITH_THE_FILE]
        ours.update(own_amount=row.own_amount, own_currency=row.own_currency, entry=row.entry)
        ours.update(category=row.category, direction=row.direction)
        return cls(*from_file, **ours)

    @classmethod
    def load(cls, stored: list[Any]) -> "MatchedRow":
        """Items that a later release has added are ignored."""
        row = cls(*stored[: len(cls._fields)])
        return row._replace(lookalikes=tuple(row.lookalikes))

    def beside(self, ours: StageSummary) -> "MatchedRow":
        """With our side filled in. A reference that it already has is kept, as it may be an earlier one."""
        return self._replace(
            stage=ours.id,
            our_reference=self.our_reference or ours.reference,
            our_provider_ref=ours.provider_ref,
            our_state=ours.state,
            our_amount=ours.amount,
            our_currency=ours.currency,
        )

    @property
    def group(self) -> Group:
        return VERDICTS[self.verdict].group

    @property
    def money(self) -> tuple[int | None, str]:
        """What to compare with ours: the payment's own amount, unless ours is in the settled currency."""
        is_ours_settled = self.own_currency != self.our_currency == self.currency
        if self.own_currency and not is_ours_settled:
            return self.own_amount, self.own_currency
        return self.amount, self.currency

    @property
    def is_outranked(self) -> bool:
        """The provider's own answer has given the money, and a file is weaker evidence than that."""
        return self.verdict in OF_MONEY and self.our_state in (State.DONE, State.ACCEPTED)

    @property
    def gives_evidence(self) -> bool:
        return VERDICTS[self.verdict].evidence and not self.is_outranked

    @property
    def opens_a_case(self) -> bool:
        return VERDICTS[self.verdict].case or self.is_outranked


_SHARED_WITH_THE_FILE = MatchedRow._fields.index("verdict")
