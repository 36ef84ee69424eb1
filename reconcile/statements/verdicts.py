"""The groups, the verdicts within them, and what applying each verdict does."""

from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Any, NamedTuple

from django.utils.translation import gettext_lazy as _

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
    "happened": MatchVerdict(Group.SETTLES, _("It happened."), evidence=True),
    "taken": MatchVerdict(Group.SETTLES, _("The provider has it, with no final result yet."), evidence=True),
    "refused": MatchVerdict(Group.SETTLES, _("It failed at the provider."), evidence=True),
    "amount": MatchVerdict(Group.DIFFERS, _("The amount differs."), evidence=True),
    "currency": MatchVerdict(Group.DIFFERS, _("The currency differs."), evidence=True),
    "status": MatchVerdict(Group.DIFFERS, _("The status differs."), evidence=True),
    "other_id": MatchVerdict(Group.DIFFERS, _("The provider gave us another id for it."), evidence=True),
    "failed_otherwise": MatchVerdict(
        Group.DIFFERS, _("It failed, but for another amount than ours."), case=True
    ),
    "no_amount": MatchVerdict(Group.DIFFERS, _("The row has no amount to compare."), case=True),
    "unclear": MatchVerdict(Group.DIFFERS, _("What this status means is not known."), case=True),
    "which_try": MatchVerdict(Group.DIFFERS, _("A try failed, but it may not be the only one."), case=True),
    "whose_refund": MatchVerdict(
        Group.DIFFERS,
        _("It is a refund or dispute, and the reference may be that of its payment."),
        case=True,
    ),
    "contradictory": MatchVerdict(
        Group.DIFFERS, _("The file says both that it failed and that it did not."), case=True
    ),
    "several": MatchVerdict(Group.DIFFERS, _("Several stages have this reference or id."), case=True),
    "failed_since": MatchVerdict(Group.DIFFERS, _("The provider has since reported that it failed.")),
    "duplicate": MatchVerdict(
        Group.TWICE, _("The provider has more than one, under different ids."), evidence=True
    ),
    "repeated": MatchVerdict(
        Group.TWICE,
        _("It is listed more than once, and no id tells the rows apart."),
        evidence=True,
        case=True,
    ),
    "unrecorded": MatchVerdict(Group.ONLY_PROVIDER, _("No stage has this reference or id."), case=True),
    "opposite": MatchVerdict(
        Group.ONLY_PROVIDER, _("It has our reference, but moves money the other way."), case=True
    ),
    "refund_of": MatchVerdict(
        Group.ONLY_PROVIDER, _("It is a refund or dispute with our reference and another id."), case=True
    ),
    "no_effect": MatchVerdict(Group.ONLY_PROVIDER, _("It is not ours, and it failed.")),
    "bookkeeping": MatchVerdict(
        Group.ONLY_PROVIDER, _("A fee, payout, hold or other entry that no stage makes.")
    ),
    "unlisted": MatchVerdict(
        Group.ONLY_HERE, _("We hold that the provider has it, but it is not listed."), case=True
    ),
    "still_unknown": MatchVerdict(
        Group.ONLY_HERE, _("It is not listed. That proves nothing, so it stays unknown."), evidence=True
    ),
}


def verdicts_in(group: Group) -> list[str]:
    return [name for name, verdict in VERDICTS.items() if verdict.group == group]


class MatchedRow(NamedTuple):
    """A row of the file, one of our stages, or both, with the verdict.

    It is stored as a JSON list, so a new field goes at the end. The first release fails on a longer list.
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

    @classmethod
    def of(cls, row: "Row", **ours: Any) -> "MatchedRow":
        """The two begin with the same fields, in the same order."""
        from_file: Any = row[: cls._fields.index("verdict")]
        return cls(*from_file, **ours)

    @classmethod
    def load(cls, stored: list[Any]) -> "MatchedRow":
        """Items that a later release has added are ignored."""
        *plain, lookalikes = stored[: len(cls._fields)]
        return cls._make([*plain, tuple(lookalikes)])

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
