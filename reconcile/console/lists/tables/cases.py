"""The lists of what needs a person: cases, incidents, alerts and teams."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from django.contrib.auth import get_user_model
from django.db.models import QuerySet, TextField
from django.db.models.functions import Cast, Lower
from django.http import HttpRequest
from django.utils.html import format_html, format_html_join
from django.utils.safestring import mark_safe
from django.utils.translation import gettext_lazy as _
from django_tables2 import Table
from django_tables2.rows import BoundRows

from reconcile.access.permissions import name_of
from reconcile.cases import doubt, siblings, wording
from reconcile.cases.reasons import OFFER_A_REDO, NextAction
from reconcile.console.lists import paging
from reconcile.console.lists.tables.base import Column
from reconcile.console.web.links import url
from reconcile.console.wording.markup import ago, badge, money, number, state, unable
from reconcile.console.wording.masking import Mask
from reconcile.console.wording.stored import translated
from reconcile.core import reasons
from reconcile.core.states import State
from reconcile.db import clock
from reconcile.engine.capacity.pauses import Pauses
from reconcile.models.cases import Case
from reconcile.notifications.wording import channel_label


def last_error(case: Case) -> str:
    """The stage's last error, or a finding's summary, with masked values hidden."""
    if case.stage:
        text = reasons.load(case.stage.last_error, case.stage.last_error_code)
    else:
        text = reasons.load(case.summary, case.summary_code)
    return reasons.redacted(text, Mask(case.operation).text) if text and case.operation else text


def present_state(case: Case, pauses: Pauses) -> str:
    """A closed case no longer follows its stage, and no case hears of doubt that is yet to be recorded."""
    stored = case.stage.state if case.closed_at and case.stage else case.state
    is_unsent = stored in (State.WAITING, State.READY)
    if (stored == State.SENDING or (is_unsent and doubt.follows_a_restore(pauses))) and case.stage:
        return doubt.shown_state(case.stage, pauses, clock.now())
    return stored


def advice(case: Case, now: datetime) -> str:
    """What an open case asks for. It hears only at the next sweep that its work has expired."""
    if case.closed_at:
        return ""
    record = case.operation if case.provider and case.next_action in OFFER_A_REDO else None
    if record and record.has_expired(now):
        return str(NextAction.NO_REDO.label)
    return wording.next_action(case)


def page_of(case: Case) -> str:
    return url("operation", case.operation_id) if case.stage_id else url("case", case.id)


def _title(case: Any) -> str:
    key = case.operation.key if case.operation else _("Case %d") % case.id
    name, stages = case.operation_name or case.provider, [part.stage_name for part in case.parts]
    which = stages[0] if len(stages) == 1 else _("%d stages") % len(stages)
    pattern = '<a class="title" href="{}" data-open><span class="muted">{}</span> {}</a> <small>{}</small>'
    return format_html(pattern, page_of(case), name, key, which if case.stage_id else "")


def _states(case: Any) -> str:
    if case.key:  # A finding does not follow its stage, so the state that it copied may be past.
        return badge(_("Finding"), "warn")
    return format_html_join(" ", "{}", zip(map(state, case.states)))


def _amount(case: Any) -> str:
    with_money = [part for part in case.parts if part.currency] or [case]
    amounts = (money(part.amount, part.currency) for part in with_money)
    return format_html_join(mark_safe("<br>"), "{}", zip(amounts))


def _owner(case: Case) -> str:
    name = name_of(case.owner) or format_html('<span class="late">{}</span>', _("Nobody"))
    return format_html('<span title="{}">{}</span>', _("Team %s") % case.team, name)


def _title_of_reason(case: Case) -> str:
    """A case keeps its reason while the engine has the stage again."""
    title = wording.reason(case.reason)
    return (
        _("Back with the engine, after: %s") % title
        if case.next_action == NextAction.WAIT and not case.closed_at
        else title
    )


def _reason(case: Any) -> str:
    # A stage's last error may be of a redo, and so not what its closed case was about.
    cause = "" if case.closed_at and case.stage_id else translated(last_error(case))
    hint = "\n".join(filter(None, [cause, case.advice]))
    titles = dict.fromkeys(map(_title_of_reason, case.parts))
    pattern = '<span class="clipped" title="{}">{} <small>{}</small></span>'
    return format_html(pattern, hint, " · ".join(titles), cause)


def _sortable(cases: QuerySet[Case]) -> QuerySet[Case]:
    owner_name = Lower(Cast(f"owner__{get_user_model().USERNAME_FIELD}", TextField()))
    return cases.alias(owner_name=owner_name).select_related("operation", "stage", "owner")


class CaseTable(Table):
    """One row for each operation. `cases` still has one for each of its stages, as downloads give them."""

    as_cards = True

    case = Column(_("Case"), _title, "main", sort=("operation_name", "operation__key"))
    state = Column(_("State"), _states, "snug", sort=("state",))
    reason = Column(_("Reason"), _reason, "main", sort=("reason",))
    tenant = Column(_("Tenant"), lambda case: case.tenant or "–", "clip labelled", sort=("tenant",))
    amount = Column(_("Amount"), _amount, "num", sort=("currency", "amount"), initial_sort_descending=True)
    owner = Column(_("Owner"), _owner, "clip labelled", sort=("owner_name",))
    opened = Column(_("Opened"), lambda case: ago(case.opened_at), "wide-only muted", sort=("opened_at",))
    deadline = Column(_("Deadline"), "cases/deadline", "nowrap labelled", sort=("deadline",))

    def __init__(self, request: HttpRequest, cases: Any, default_sort: str = "deadline") -> None:
        super().__init__(_sortable(cases))
        self.order_by = request.GET.get("sort", "")  # The library drops any name that is not a column's.
        self.order_by = self.order_by[:1] or default_sort
        self.cases, self.now, self.pauses = self.data.data, clock.now(), Pauses.load()
        self.one_each = _sortable(cases.one_each()).order_by(*self.cases.query.order_by)

    def show(self, cases: Iterable[Case]) -> None:
        """The library's own paging would count every case, so the rows are chosen outside it."""
        rows: list[Any] = list(cases)
        parts = siblings.grouped(siblings.of(rows).order_by("stage_id"))
        # A filter may match only a closed stage of a case that is still open.
        rows = [parts.get(siblings.work_of(case), [case])[0] if case.closed_at else case for case in rows]
        for case in rows:
            case.parts = parts.get(siblings.work_of(case), [case])
            case.advice = advice(case, self.now)
            case.states = dict.fromkeys(present_state(part, self.pauses) for part in case.parts)
        self.rows = BoundRows(rows, self)

    def paged(self, request: HttpRequest) -> dict[str, Any]:
        """The context that `parts/cases.html` needs."""
        shown = paging.numbered(request, self.one_each)
        self.show(shown.rows)
        return {"table": self, "shown": shown}


class IncidentTable(Table):
    as_cards = True

    incident = Column(_("Incident"), "incidents/title", "main")
    state = Column(_("State"), "incidents/state")
    open_cases = Column(_("Open cases"), lambda incident: number(incident.open_count), "num labelled")
    all_cases = Column(_("Closed cases"), lambda incident: number(incident.case_count), "num labelled")
    owner = Column(_("Owner"), lambda incident: ", ".join(incident.standing.owners) or "–", "clip labelled")
    team = Column(_("Team"), lambda incident: ", ".join(incident.standing.teams) or "–", "clip labelled")
    opened = Column(_("Opened"), lambda incident: ago(incident.opened_at), "muted labelled")


class AlertTable(Table):
    as_cards = True

    about = Column(_("About"), "incidents/alert", "main")
    to = Column(_("For"), lambda alert: alert.who or _("The team"), "labelled")
    channel = Column(_("Channel"), lambda alert: channel_label(alert.channel), "labelled")
    error = Column(_("Last error"), lambda alert: translated(alert.error, alert.error_code) or "–", "main")
    when = Column(_("When"), lambda alert: ago(alert.created_at), "muted")


def _on_duty(team: Any, person: Any) -> str:
    if person and person in team.unable:
        return format_html("{} {}", name_of(person), unable(person))
    return name_of(person)


class TeamTable(Table):
    as_cards = True

    team = Column(_("Team"), "teams/title", "main")
    on_call = Column(
        _("On call"), lambda team: _on_duty(team, team.on_call) or badge(_("Nobody"), "warn"), "labelled"
    )
    since = Column(_("Since"), lambda team: ago(team.on_call and team.on_call_since), "muted labelled")
    following = Column(_("Next on call"), "teams/following", "labelled")
    escalation = Column(_("Escalates to"), lambda team: _on_duty(team, team.escalate_to) or "–", "labelled")
    open = Column(_("Open"), "teams/open", "num labelled")
    overdue = Column(_("Overdue"), "teams/overdue", "num labelled")
