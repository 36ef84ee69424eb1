"""A message in words, in the active language. No tenant, key or input is named, since alerts go outside."""

from collections.abc import Iterable
from dataclasses import replace

from django.utils.translation import get_language, ngettext
from django.utils.translation import gettext as _

from reconcile import conf, money
from reconcile.cases import wording
from reconcile.core import registry
from reconcile.core.states import Risk
from reconcile.models.cases import Case, Incident
from reconcile.models.messages import ASKING_FOR_APPROVAL, Kind, Message
from reconcile.models.proposals import Item, Proposal
from reconcile.notifications.channels import Content
from reconcile.proposals import actions
from reconcile.proposals.results import Results, as_submitted, has_corrected

RELATED = ("user", "incident", "case", "proposal", "note")  # What wording a message reads.


def word(message: Message, results: Results | None = None) -> Content:
    """`results` saves a query for each message about a proposal."""
    if message.proposal:
        content = _of_proposal(message, message.proposal, results or Results([message.proposal]))
    elif message.note:
        title = _("%(name)s named you in a note") % {"name": message.actor}
        content = Content("", title, quote=message.note.text or _("Erased."), action=_("Open the note"))
    elif message.case and message.case.operation_name in registry.urgent_names():
        content = _of_failed_alert(message, message.case)
    elif message.kind == Kind.ASSIGNED:
        content = _of_assignment(message)
    elif message.incident:
        content = _of_incident(message, message.incident)
    else:
        content = _of_hold(message)
    return replace(content, kind=message.kind, team=message.team, title=" ".join(content.title.split()))


def label(kind: str) -> str:
    labels: dict[str, str] = {
        Kind.GROWN: _("Growing"),
        Kind.ASSIGNED: _("Assigned"),
        Kind.WAITING: _("Waiting for approval"),
        Kind.EXPIRING: _("About to expire"),
        Kind.APPROVED: _("Approved"),
        Kind.ENDED: _("Ended"),
        Kind.MENTIONED: _("Named in a note"),
        Kind.PAUSED: _("Paused"),
        Kind.HELD: _("All calls are held"),
        Kind.RESUMED: _("Calls are no longer held"),
    }
    return labels.get(kind) or wording.label(kind)


def channel_label(name: str) -> str:
    channel = conf.channels().get(name)
    return str(channel.label or name) if channel else name


def _joined(sentences: Iterable[str]) -> str:
    return " ".join(filter(None, sentences))


def _case_title(case: Case) -> str:
    values = {"reason": wording.reason(case.reason), "where": case.operation_name or case.provider}
    return _("%(reason)s: %(where)s") % values if values["where"] else values["reason"]


def _of_failed_alert(message: Message, case: Case) -> Content:
    title = _("An alert may not have been delivered")
    if message.kind == Kind.ESCALATED:
        title = _("Escalated: %(title)s") % {"title": title}
    text = _("%(title)s.") % {"title": _case_title(case)}
    return Content("", title, text, action=_("Open the case"))


def _of_incident(message: Message, incident: Incident) -> Content:
    titles = {
        Kind.GROWN: _("Growing: %(title)s"),
        Kind.ESCALATED: _("Escalated: %(title)s"),
        Kind.RESOLVED: _("Resolved: %(title)s"),
    }
    pattern, count = titles.get(Kind(message.kind), "%(title)s"), message.count
    so_far = ngettext("%(count)s open case so far.", "%(count)s open cases so far.", count)
    is_late = message.kind == Kind.ESCALATED and message.details.get("late")
    sentences = [
        _("Incident %(id)s, team %(team)s.")
        % {"id": incident.id, "team": message.details.get("team", incident.team)},
        _(wording.CASES_LEFT) if message.kind == Kind.RESOLVED else "",
        _("Calls are held.") if message.details.get("held") else "",
        _("Its deadline has passed.") if is_late else "",
        so_far % {"count": f"{count:,}"} if count else "",
        _share(message.details.get("yours", 0), count),
    ]
    title = pattern % {"title": wording.incident_title(incident, message.details.get("reasons", ()))}
    return Content("", title, _joined(sentences), action=_("Open the incident"))


def _share(yours: int, of: int) -> str:
    if not yours:
        return ""
    if yours == of:
        return _("It is yours.") if of == 1 else _("They are all yours.")
    return ngettext("%(count)s is yours.", "%(count)s are yours.", yours) % {"count": f"{yours:,}"}


def _of_assignment(message: Message) -> Content:
    count = message.count or message.details.get("incidents", 0)
    if message.count:
        title = ngettext("%(count)s case was assigned to you", "%(count)s cases were assigned to you", count)
    else:
        title = ngettext(
            "%(count)s incident was assigned to you", "%(count)s incidents were assigned to you", count
        )
    if message.case:
        about, action = _case_title(message.case), _("Open the case")
    elif message.incident:
        about = wording.incident_title(message.incident, message.details.get("reasons", ()))
        action = _("Open the incident")
    else:
        about, action = "", _("Open the console")
    by = _("Assigned by %(name)s.") % {"name": message.actor} if message.actor else ""
    text = _joined([_("%(title)s.") % {"title": about} if about else "", by])
    return Content("", title % {"count": f"{count:,}"}, text, action=action)


def _of_proposal(message: Message, proposal: Proposal, results: Results) -> Content:
    titles = {
        Kind.WAITING: _("%(name)s asks for approval of proposal %(id)s"),
        Kind.EXPIRING: _("Proposal %(id)s is about to expire unapproved"),
        Kind.APPROVED: _("%(name)s approved your proposal %(id)s"),
        Proposal.State.DONE: _("Your proposal %(id)s has finished"),
        Proposal.State.STOPPED: _("Your proposal %(id)s was stopped"),
        Proposal.State.REJECTED: _("%(name)s rejected your proposal %(id)s"),
        Proposal.State.REVOKED: _("%(name)s revoked your proposal %(id)s"),
        Proposal.State.EXPIRED: _("Your proposal %(id)s has expired"),
        Proposal.State.VOID: _("Your proposal %(id)s is void"),
    }
    pattern = {str(code): title for code, title in titles.items()}[
        proposal.state if message.kind == Kind.ENDED else message.kind
    ]
    is_done = message.kind == Kind.ENDED and proposal.state == Proposal.State.DONE
    if is_done and proposal.action not in actions.ON_STAGES:  # A statement's job or an undo may still run.
        pattern = _("Your proposal %(id)s has gone ahead")
    what = wording.label(proposal.action)
    if names := proposal.operation_names:
        where = ", ".join(names[:3]) + (f" (+{len(names) - 3})" if names[3:] else "")
        what = _("%(reason)s: %(where)s") % {"reason": what, "where": where}
    sentences, quote, action = [_("%(title)s.") % {"title": what}], "", _("Open the proposal")
    if message.kind in ASKING_FOR_APPROVAL:
        sentences += _size(proposal, results, with_money=bool(message.user))
        quote, action = proposal.reason if message.user else "", _("Review the proposal")
    elif message.kind == Kind.ENDED:
        sentences += _ending(message, proposal, results)
        quote = proposal.ended_note
    title = pattern % {"name": message.actor, "id": proposal.id}
    return Content("", title, _joined(sentences), quote=quote, action=action)


def _size(proposal: Proposal, results: Results, with_money: bool) -> list[str]:
    """While it waits, what is left to approve. Afterwards, what was asked for."""
    now = results.present(proposal) if proposal.state == Proposal.State.PENDING else as_submitted(proposal)
    language = get_language() or "en"
    totals = ", ".join(money.format_money(amount, code, language) for code, amount in now.totals.items())
    stages = ngettext("%(count)s stage.", "%(count)s stages.", now.count) % {"count": f"{now.count:,}"}
    return [
        stages if proposal.action in actions.ON_STAGES else "",
        _("Amount: %(money)s.") % {"money": totals} if totals and with_money else "",
        "" if now.risk == Risk.SAFE else _("It may cause a second effect."),
    ]


def _ending(message: Message, proposal: Proposal, results: Results) -> list[str]:
    """What came of its stages, which may be far less than was asked for."""
    if proposal.state == Proposal.State.STOPPED and message.actor:
        why = _("Stopped by %(name)s.") % {"name": message.actor}
    else:
        why = "" if message.actor else wording.why(proposal.ended_why)
    tallies = {
        Item.Status.DONE: _("Done: %(count)s."),
        Item.Status.RECORDED: _("Recorded: %(count)s."),
        Item.Status.ACCEPTED: _("Accepted, with no final result then: %(count)s."),
        Item.Status.SENT: _("Under way: %(count)s."),
        Item.Status.FAILED: _("Attempted, and went wrong: %(count)s."),
        Item.Status.DROPPED: _("Left out, with no send on record for this proposal: %(count)s."),
    }
    if proposal.ended_why and has_corrected(proposal):
        why = _joined([why, _("The correction stands.")])
    counts = {sentence: results.of(proposal, [status]).count for status, sentence in tallies.items()}
    return [why, *(sentence % {"count": f"{count:,}"} for sentence, count in counts.items() if count)]


def _of_hold(message: Message) -> Content:
    if message.kind == Kind.PAUSED:
        values = {"name": message.actor, "what": message.details["target"]}
        title, text = (
            _("%(name)s paused %(what)s") % values,
            _("Reconcile sends nothing for it until it is resumed."),
        )
        paused = registry.latest(values["what"]) if message.details.get("scope") == "operation" else None
        if message.details.get("watched"):
            text = _("Pausing a watched task holds only its reruns: its own queue still runs it.")
        elif paused and paused.generations:
            text = _joined([text, _("This pause does not reach its children.")])
    elif message.kind == Kind.HELD:
        title = label(Kind.HELD)
        text = _(
            "The database seems to be a restore or a copy, so Reconcile sends no work. "
            "Open the console, or run “reconcile restore status”, to see what to do."
        )
    else:
        title, text = label(Kind.RESUMED), _("The restore, move or copy was confirmed.")
    return Content("", title, text, action=_("Open the console"))
