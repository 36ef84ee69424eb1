"""How many people must approve, and from which group."""

from collections.abc import Iterable, Iterator, Sequence

from django.utils.translation import gettext as _

from reconcile import conf
from reconcile.access.refusals import ALLOWED, Refusal
from reconcile.conf.people import Rule
from reconcile.core import registry
from reconcile.models.proposals import Proposal
from reconcile.proposals import actions

Requirement = Sequence  # How many approvers, and their group or "".


def requirements(proposal: Proposal, moved: dict[str, int]) -> list[list[int | str]]:
    """Every rule that matches must be met. `moved` is the money in each currency, with signs ignored."""
    needed = {"": 1} if conf.options().production else {}
    for rule in conf.approvals().parsed_rules:
        if _matches(rule, proposal, moved):
            needed[rule.group] = max(needed.get(rule.group, 0), rule.approvers)
    return [[count, group] for count, group in fewest(needed)]


def fewest(needed: dict[str, int]) -> list[tuple[int, str]]:
    """Approvers from a group count as anyone too, so they may make a rule without a group idle."""
    covered = any(count >= needed.get("", 0) for group, count in needed.items() if group)
    return [(count, group) for group, count in sorted(needed.items()) if group or not covered]


def _matches(rule: Rule, proposal: Proposal, moved: dict[str, int]) -> bool:
    here, there = conf.options(), rule.environment.strip().lower()
    in_this_environment = there in ("*", here.environment.strip().lower())
    large_enough = any(moved.get(code.upper(), 0) >= least for code, least in rule.amount.items())
    return (
        (in_this_environment or (here.production and conf.Options(there).production))
        and rule.operation in ("", *proposal.operation_names)
        and rule.action in ("", proposal.action)
        and rule.risk in ("", proposal.risk)
        and (large_enough or not rule.amount)
    )


def idle_rules() -> Iterator[str]:
    """A warning for each rule that can never apply, since a misspelt name would switch it off unseen."""
    existing = {
        "operation": {operation.name for operation in registry.definitions()},
        "action": {*actions.ON_STAGES, *actions.registered},
    }
    if conf.watching().watch:
        del existing["operation"]  # It may be a watched task, and those are not declared.
    for rule in conf.approvals().parsed_rules:
        for key, names in existing.items():
            if (name := getattr(rule, key)) and name not in names:
                yield f"An approval rule names the {key} {name!r}, which does not exist, so it never applies."


def unmet(requires: Iterable[Requirement], approvers: list[set[str]]) -> list[tuple[int, str]]:
    """How many more are needed from each group. An approver is given as the names of their groups."""
    short = [
        (count - sum(not group or group in theirs for theirs in approvers), group)
        for count, group in requires
    ]
    return [(count, group) for count, group in short if count > 0]


def acknowledgement() -> str:
    """What must be typed to accept the risk of a second effect."""
    return _("may duplicate")


def why_not_acknowledged(proposal: Proposal, typed: str) -> Refusal:
    accepted = ("may duplicate", acknowledgement().casefold())
    if proposal.risk != "may_duplicate" or " ".join(typed.casefold().split()).strip("\"'“”.") in accepted:
        return ALLOWED
    sentence = _('This may cause a second effect. Type "%(phrase)s" to accept that.')
    return Refusal("unacknowledged", sentence % {"phrase": acknowledgement()})
