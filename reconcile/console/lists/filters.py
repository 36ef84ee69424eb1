"""The filters of each list. They are kept in the URL. A filter that cannot be read matches nothing."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

import django_filters as filters
from django import forms
from django.contrib.auth import get_user_model
from django.core.exceptions import BadRequest
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from reconcile import conf
from reconcile.access.permissions import name_of, scope, sees, tenants_of
from reconcile.cases import teams, wording
from reconcile.cases.reasons import KEY_REFUSED, OUTAGE, REASONS
from reconcile.console.lists import audit_entries
from reconcile.console.lists.paging import LARGEST_ID
from reconcile.console.lists.totals import IN_DOUBT
from reconcile.console.wording import times
from reconcile.core import registry
from reconcile.db import clock
from reconcile.errors import InvalidInput
from reconcile.models import OperationRecord
from reconcile.models.cases import Case, CaseQuerySet
from reconcile.search import tenants

Rows = QuerySet[Any, Any]
CLOSED_DAYS = 30

QUEUE_VIEWS = {
    "open": _("Open"),
    "mine": _("Mine"),
    "team": _("My team"),
    "unacknowledged": _("Unacknowledged"),
    "overdue": _("Overdue"),
    "snoozed": _("Snoozed"),
    "closed": _("Closed"),
    "all": _("All"),
}


def queue_view(request: HttpRequest, name: str) -> Rows:
    """A view's cases. Those closed long ago are on their operations' pages, and not in a list."""
    user, now = request.user, clock.now()
    cases = scope(user, Case.objects.all())
    closed = cases.filter(closed_at__gte=now - timedelta(days=CLOSED_DAYS))
    views = {
        "open": cases.open,
        "mine": lambda: cases.awake(now).filter(owner_id=user.pk),
        "team": lambda: cases.awake(now).filter(team__in=teams.teams_of(user)),
        "unacknowledged": lambda: cases.awake(now).unacknowledged(),
        "overdue": lambda: cases.overdue(now),
        "snoozed": lambda: cases.open().filter(snoozed_until__gt=now),
        "closed": closed.ended,
        "all": lambda: cases.open() | closed,
    }
    return views[name]()


class Id(filters.Filter):
    field_class = forms.IntegerField

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, min_value=1, max_value=LARGEST_ID, widget=forms.HiddenInput, **kwargs)


class TenantField(forms.CharField):
    """Takes a tenant's name in any letter case, or a part that only one tenant has."""

    within: list[str] | None = None

    def clean(self, value: Any) -> str:
        try:
            typed = super().clean(value)
            return typed and tenants.meant_by(typed, self.within)
        except InvalidInput as error:
            raise forms.ValidationError(str(error)) from None


class Tenant(filters.CharFilter):
    field_class = TenantField

    def __init__(self, **more: Any) -> None:
        super().__init__(label=_("Tenant"), **more)


def _moment(column: str, test: str, label: Any, **more: Any) -> filters.Filter:
    return filters.DateTimeFilter(column, test, label=label, widget=forms.HiddenInput, **more)


def _menu(column: str, label: Any, **more: Any) -> filters.Filter:
    return filters.CharFilter(column, label=label, widget=forms.Select, **more)


class Filters(filters.FilterSet):
    """Hidden filters come from links. They are shown as chips that can be removed."""

    def __init__(self, request: HttpRequest, rows: Rows) -> None:
        super().__init__(request.GET, rows, request=request)
        if isinstance(field := self.form.fields.get("tenant"), TenantField):
            field.within = tenants_of(request.user)
            if tenant := self.given.get("tenant"):  # The field shows which tenant was taken.
                self.form.data = self.form.data.copy()
                self.form.data["tenant"] = tenant

    @property
    def rows(self) -> Rows:
        return self.qs if self.is_valid() else self.queryset.none()

    @property
    def given(self) -> dict[str, Any]:
        self.is_valid()
        return {name: value for name, value in self.form.cleaned_data.items() if value not in (None, "")}

    def require_valid(self) -> None:
        if not self.is_valid():
            raise BadRequest(" ".join(self.problems()))

    def problems(self) -> list[str]:
        return [f"{field.label}: {error}" for field in self.form for error in field.errors]

    def chips(self) -> list[tuple[str, str]]:
        chips = []
        for name, value in self.given.items():
            if (field := self.form[name]).is_hidden:
                rest = self.request.GET.copy()
                for parameter in (name, "page", "before"):
                    rest.pop(parameter, None)
                shown = times.exact(value) if hasattr(value, "tzinfo") else value
                shown = _("In doubt") if (name, value) == ("money", "in-doubt") else shown
                chips.append((f"{field.label}: {shown}", f"?{rest.urlencode()}"))
        return chips

    def offer(self, name: str, choices: Iterable[Any]) -> None:
        """Fill a menu. A value from the URL is kept as a choice, even if nothing declares it any more."""
        labelled = (choice if isinstance(choice, tuple) else (choice, choice) for choice in choices)
        pairs: dict[Any, Any] = dict(labelled)
        if asked := self.data.get(name):
            pairs.setdefault(asked, asked)
        self.form.fields[name].widget.choices = [("", _("Any")), *pairs.items()]


class CaseFilters(Filters):
    reason = _menu("reason", _("Reason"))
    operation = _menu("operation_name", _("Operation"))
    provider = _menu("provider", _("Provider"))
    team = _menu("team", _("Team"))
    owner = _menu("owner", _("Owner"), method="by_owner")
    tenant = Tenant()
    state = filters.CharFilter(label=_("State"), widget=forms.HiddenInput)
    currency = filters.CharFilter(label=_("Currency"), lookup_expr="iexact", widget=forms.HiddenInput)
    money = filters.CharFilter(label=_("Money"), method="in_doubt", widget=forms.HiddenInput)
    handler = filters.CharFilter("stage__handler", label=_("Stage"), widget=forms.HiddenInput)
    incident = Id("incident_id", label=_("Incident"))
    opened_from = _moment("opened_at", "gte", _("Opened from"))
    opened_before = _moment("opened_at", "lt", _("Opened before"))
    closed_from = _moment("closed_at", "gte", _("Closed from"))
    closed_before = _moment("closed_at", "lt", _("Closed before"), method="by_closing")
    new_from = _moment("opened_at", "gte", _("Opened from"), method="by_opening")
    first_since = _moment("opened_at", "gte", _("First opening since"), method="by_first_opening")

    def by_opening(self, rows: CaseQuerySet, name: str, value: datetime) -> Rows:
        return rows.new_since(value, self.given.get("first_since"))

    def by_first_opening(self, rows: CaseQuerySet, name: str, value: datetime) -> Rows:
        return rows if "new_from" in self.given else rows.new_since(value)

    def by_closing(self, rows: CaseQuerySet, name: str, value: datetime) -> Rows:
        return rows.closed_before(value)

    def in_doubt(self, rows: Rows, name: str, value: str) -> Rows:
        return rows.filter(IN_DOUBT) if value == "in-doubt" else rows.none()

    def by_owner(self, rows: Rows, name: str, value: str) -> Rows:
        if value == "-":
            return rows.filter(owner=None)
        return rows.filter(**{f"owner__{get_user_model().USERNAME_FIELD}": value})

    def fill(self, people: list[Any], team_names: list[str]) -> None:
        reasons = [reason for reason in REASONS if reason not in (OUTAGE, KEY_REFUSED)]
        self.offer("reason", ((str(reason), wording.reason(reason)) for reason in reasons))
        self.offer("operation", operation_names())
        self.offer("provider", sorted(registry.providers))
        self.offer("team", team_names)
        self.offer("owner", [("-", _("Nobody")), *map(name_of, people)])


class OperationFilters(Filters):
    operation = _menu("name", _("Operation"))
    tenant = Tenant()
    batch = filters.CharFilter(label=_("Batch"), method="by_batch")
    parent = Id("parent_id", label=_("Parent"))

    def by_batch(self, rows: Rows, name: str, value: str) -> Rows:
        return rows.filter(batch=value).exclude(batch="")  # Repeats the condition of the partial index.


class SearchFilters(Filters):
    tenant = Tenant()


class AuditFilters(Filters):
    actor = filters.CharFilter(label=_("Person"))
    action = _menu("action", _("Action"))
    tenant = Tenant(method="by_tenant")
    until = filters.DateTimeFilter(
        "at", "lte", label=_("Up to"), widget=forms.DateTimeInput({"type": "datetime-local"})
    )
    operation = Id(label=_("Operation"), method="by_operation")
    proposal = Id("proposal_id", label=_("Proposal"))

    def by_tenant(self, rows: Rows, name: str, value: str) -> Rows:
        return rows.filter(audit_entries.of_tenant(value)) if sees(self.request.user, value) else rows.none()

    def by_operation(self, rows: Rows, name: str, value: int) -> Rows:
        record = scope(self.request.user, OperationRecord.objects.filter(id=value)).first()
        return rows.filter(audit_entries.of_operation(record)) if record else rows.none()


def operation_names() -> list[str]:
    names = {definition.name for definition in registry.definitions()}
    if conf.watching().watch:  # A task's name is known only once one of its jobs has needed a person.
        names.update(Case.objects.open().values_list("operation_name", flat=True).distinct())
    return sorted(names - {""})
