"""The queue and the list of operations."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

import django_tables2 as tables
from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext_lazy as _
from django_tables2.rows import BoundRows

from reconcile.access.permissions import name_of
from reconcile.cases import wording
from reconcile.console.web.links import url
from reconcile.console.wording.masking import Mask
from reconcile.console.wording.stored import translated
from reconcile.console.wording.terms import STATES
from reconcile.models import OperationRecord
from reconcile.models.cases import Case
from reconcile.templatetags.reconcile import ago, badge, money, state


def _column(label: Any, *order: str, style: str = "", **more: Any) -> tables.Column:
    """Sorting ends on the id, so that equal rows keep their places from page to page."""
    return tables.Column(
        label,
        order_by=(*order, "id"),
        orderable=bool(order),
        empty_values=(),
        attrs={"cell": {"class": style}},
        **more,
    )


def _title(href: str, name: str, key: str, under: str = "") -> str:
    pattern = '<a class="title" href="{}" data-open><span class="muted">{}</span> {}</a> <small>{}</small>'
    return format_html(pattern, href, name, key, under)


class CaseTable(tables.Table):
    case = _column(_("Case"), "operation_name", style="main")
    state = _column(_("State"), "state")
    reason = _column(_("Reason"), "reason", style="wide-only main")
    tenant = _column(_("Tenant"), "tenant", style="wide-only clip")
    amount = _column(_("Amount"), "currency", "amount", style="num wide-only", initial_sort_descending=True)
    owner = _column(_("Owner"), "owner_id", style="wide-only clip")
    opened = _column(_("Opened"), "opened_at", style="wide-only muted")
    deadline = _column(_("Deadline"), "deadline")

    def __init__(self, rows: Any, now: datetime, **more: Any) -> None:
        super().__init__(rows, **more)
        self.now = now

    def rows_of(self, cases: Iterable[Case]) -> BoundRows:
        return BoundRows(list(cases), self)

    def render_case(self, record: Case) -> str:
        if record.stage_id and record.operation:
            href = url("operation", record.operation_id)
            return _title(href, record.operation_name, record.operation.key, record.stage_name)
        key = record.operation.key if record.operation else _("Case %d") % record.id
        return _title(url("case", record.id), record.operation_name or record.provider, key)

    def render_state(self, record: Case) -> str:
        return state(record.state) if record.state else badge(_("Finding"), "warn")

    def render_reason(self, record: Case) -> str:
        cause = translated(last_error(record))
        hint = "\n".join(filter(None, [cause, "" if record.closed_at else wording.next_action(record)]))
        pattern = '<span class="clipped" title="{}">{} <small>{}</small></span>'
        return format_html(pattern, hint, wording.reason(record.reason), cause)

    def render_tenant(self, record: Case) -> str:
        return record.tenant or "–"

    def render_amount(self, record: Case) -> str:
        return money(record.amount, record.currency)

    def render_owner(self, record: Case) -> str:
        name = name_of(record.owner) or format_html('<span class="late">{}</span>', _("Nobody"))
        return format_html('<span title="{}">{}</span>', _("Team %s") % record.team, name)

    def render_opened(self, record: Case) -> str:
        return ago(record.opened_at)

    def render_deadline(self, record: Case) -> str:
        if record.closed_at:
            return badge(wording.label(record.resolution), "off")
        if record.snoozed_until and record.snoozed_until > self.now:
            return format_html('<span class="muted">{} {}</span>', _("Wakes"), ago(record.snoozed_until))
        new = "" if record.acknowledged_at else format_html(' <span class="tag">{}</span>', _("New"))
        if record.deadline <= self.now:
            return format_html('<span class="late">{} {}</span>{}', _("Due"), ago(record.deadline), new)
        return format_html("{}{}", ago(record.deadline), new)


def last_error(case: Case) -> str:
    """Or a finding's summary."""
    text = case.stage.last_error if case.stage else case.summary
    return Mask(case.operation).text(text) if text and case.operation else text


class OperationTable(tables.Table):
    operation = _column(_("Operation"), style="main")
    status = _column(_("Status"))
    stages = _column(_("Stages"), style="wide-only")
    tenant = _column(_("Tenant"), style="wide-only clip")
    started = _column(_("Started"), style="muted")

    def __init__(self, rows: Any, matches: dict[int, str] | None = None) -> None:
        super().__init__(rows)
        self.matches = matches or {}

    def render_operation(self, record: OperationRecord) -> str:
        key = record.key or f"#{record.id}"
        return _title(url("operation", record.id), record.name, key, self.matches.get(record.id, ""))

    def render_status(self, record: OperationRecord) -> str:
        return state(record.status)

    def render_stages(self, record: OperationRecord) -> str:
        pattern = '<span class="badge bare is-{1}" title="{0}">{2}<span class="unseen">: {0}</span></span>'
        stages = sorted(record.stages.all(), key=lambda each: each.position)
        return format_html_join(" ", pattern, ((*STATES[each.state], each.name) for each in stages))

    def render_tenant(self, record: OperationRecord) -> str:
        return record.tenant or "–"

    def render_started(self, record: OperationRecord) -> str:
        return ago(record.created_at)
