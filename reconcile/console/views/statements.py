"""The console's pages for statements."""

from datetime import datetime
from typing import Any

from django.core.paginator import Paginator
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect, StreamingHttpResponse
from django.shortcuts import get_object_or_404
from django.utils.translation import gettext as _

from reconcile import throttle
from reconcile.access import permissions
from reconcile.cases import doubt, notes
from reconcile.console.lists.tables.work import MatchTable, StatementTable
from reconcile.console.statement_forms import MappingForm, UploadForm
from reconcile.console.web.links import url
from reconcile.console.web.pages import done, page, render
from reconcile.console.wording import statements as words
from reconcile.core import registry
from reconcile.core.states import State as StageState
from reconcile.db import clock
from reconcile.engine.capacity.pauses import Pauses
from reconcile.models.statements import Statement
from reconcile.statements import approval, days, finder, jobs, reports, service, storage, withdrawing
from reconcile.statements.matching import WHY_NOT_EXPECTED
from reconcile.statements.verdicts import TITLES, Group

State = Statement.State
PAGE_SIZE = 50
MATCH_RATE = "20/m"
REPORT_RATE = "10/m"
_BY_URGENCY = (Group.SETTLES, Group.DIFFERS, Group.TWICE, Group.ONLY_PROVIDER, Group.ONLY_HERE, Group.AGREED)


@page()
def index(request: HttpRequest) -> HttpResponse:
    posted = request.method == "POST"
    form = UploadForm(request.user, *((request.POST, request.FILES) if posted else ()))
    why_not = permissions.why_not(request.user, service.PERMISSION)
    if posted:
        permissions.require(why_not)
        throttle.check("statement", request, MATCH_RATE)
        if form.is_valid():
            given = form.cleaned_data
            file, period = given["file"], (given["start"], given["end"])
            blocks = iter(lambda: file.read(2**20), b"")
            return _to_next_step(service.receive(request.user, file.name, blocks, form.scope, *period))
    statements = jobs.noting_stopped(service.visible_to(request.user)).defer("header").order_by("-id")
    shown = Paginator(statements, PAGE_SIZE).get_page(request.GET.get("page"))
    context = {"form": form, "why_not": why_not, "page": shown, "table": StatementTable(shown)}
    every_tenant = permissions.tenants_of(request.user) is None
    with_one_account = [name for name in finder.provider_names() if not registry.providers[name].accounts]
    accounts = days.recent(service.visible_to(request.user), with_one_account, every_tenant)
    context["accounts"] = [words.account(each) for each in accounts if any(day.state for day in each.days)]
    context["every_tenant"] = every_tenant
    saved = service.mappings_visible_to(request.user)
    context["mappings"] = [(mapping, list(words.choices(mapping.options))) for mapping in saved]
    return render(request, "reconcile/statements/index.html", context, 400 if posted else 200)


@page(methods=("GET",))
def detail(request: HttpRequest, id: int) -> HttpResponse:
    statement = _find(request, id)
    context: dict[str, Any] = {
        "statement": statement,
        "problem": words.stored(statement.problem.get("text", "")),
        "why_not_change": service.why_not_change(request.user, statement),
    }
    context |= _job(statement)
    if _has_preview(statement):
        context |= _preview(request, statement)
    return render(request, "reconcile/statements/detail.html", context)


def _job(statement: Statement) -> dict[str, Any]:
    record, now = jobs.record_of(statement), clock.now()
    if not (record and (stage := record.stages.first())):
        return {"operation": record}
    is_running = stage.state == StageState.SENDING and not doubt.is_late(stage, now)
    is_paused = not is_running and Pauses.load().holding(stage)
    is_put_off = stage.due_at and stage.due_at > now
    return {"operation": record, "is_running": is_running, "is_paused": is_paused, "is_put_off": is_put_off}


def _preview(request: HttpRequest, statement: Statement) -> dict[str, Any]:
    summary = statement.summary
    counts, totals = summary["counts"], summary["totals"]
    group = _group(request) or next((group for group in _BY_URGENCY if counts[group]), Group.AGREED)
    rows: Any = storage.StoredRows(statement, group)
    shown = Paginator(rows, PAGE_SIZE).get_page(request.GET.get("page"))

    def sums(name: str) -> list[tuple[int, str]]:
        return [(total[name], currency) for currency, total in totals.items()]

    return {
        "groups": [
            {"name": name, "title": TITLES[name], "count": counts[name], "sums": sums(name)} for name in Group
        ],
        "warnings": list(map(words.warning, summary.get("warnings", ()))),
        "not_expected": [
            (stage, words.stored(WHY_NOT_EXPECTED[why])) for stage, why in reports.not_expected(summary)
        ],
        "layout": words.stored(summary["layout"]),
        "notes": list(map(words.stored, summary["notes"])),
        "file_sums": sums("file"),
        "has_money": any(
            total[name] for total in totals.values() for name in Group if name != Group.ONLY_HERE
        ),
        "ties_out": all(total["ties_out"] for total in totals.values()),
        "period": summary["period"]
        and {end: datetime.fromisoformat(at) for end, at in summary["period"].items()},
        "needs_approval": service.needs_approval(statement),
        "group": group,
        "page": shown,
        "table": MatchTable(reports.describe(shown)),
        "effects": approval.effects(statement),
        "proposal": approval.open_proposal(statement),
        "why_not_apply": service.why_not_apply(request.user, statement),
        "why_not_withdraw": service.why_not_withdraw(request.user, statement),
        "withdrawal": withdrawing.open_proposal(statement),
    }


@page()
def mapping(request: HttpRequest, id: int) -> HttpResponse:
    statement, posted = _find(request, id), request.method == "POST"
    permissions.require(service.why_not_change(request.user, statement))
    form = MappingForm(statement, request.POST if posted else None)
    if posted and form.is_valid():
        throttle.check("statement", request, MATCH_RATE)
        matched = service.match_again(request.user, statement, form.options, form.cleaned_data["save"])
        return _to_next_step(matched)
    problem = words.stored(statement.problem.get("text", ""))
    context = {"statement": statement, "form": form, "problem": problem}
    return render(request, "reconcile/statements/mapping.html", context, 400 if posted else 200)


@page(methods=("POST",))
def match_again(request: HttpRequest, id: int) -> HttpResponse:
    throttle.check("statement", request, MATCH_RATE)
    statement, fix = _find(request, id), request.POST.get("fix")
    if fix:
        return _to_next_step(service.fix(request.user, statement, fix))
    return _to_next_step(service.match_again(request.user, statement))


@page(methods=("POST",))
def apply(request: HttpRequest, id: int) -> HttpResponse:
    statement = _find(request, id)
    service.apply(request.user, statement, request.POST.get("digest", ""))
    statement.refresh_from_db()
    endings = {
        State.PREVIEW: _("Proposed. It is applied once it has been approved."),
        State.APPLYING: _("It is queued to be applied."),
        State.APPLIED: _("Applied."),
    }
    return done(request, endings[State(statement.state)], to=url("statement", id))


@page(methods=("POST",))
def delete(request: HttpRequest, id: int) -> HttpResponse:
    statement = _find(request, id)
    permissions.require(service.why_not_change(request.user, statement))
    reason = notes.checked(request.POST.get("reason", ""), _("Say why the statement is no longer wanted."))
    service.delete(request.user, statement, reason)
    return done(request, _("The statement was deleted."), to=url("statements"))


@page(methods=("POST",))
def forget(request: HttpRequest, id: int) -> HttpResponse:
    service.forget(request.user, get_object_or_404(service.mappings_visible_to(request.user), id=id))
    return done(request, _("The saved choices were deleted."), to=url("statements"))


@page(methods=("GET",))
def report(request: HttpRequest, id: int) -> StreamingHttpResponse:
    statement, group = _find(request, id), _group(request)
    if not _has_preview(statement) or statement.pruned:
        raise Http404
    throttle.check("statement report", request, REPORT_RATE)
    name = f"statement-{id}{f'-{group}' if group else ''}.csv"
    return StreamingHttpResponse(
        reports.report(storage.rows_of(statement, [group] if group else _BY_URGENCY)),
        content_type="text/csv; charset=utf-8",
        headers={"Content-Disposition": f'attachment; filename="{name}"'},
    )


def _find(request: HttpRequest, id: int) -> Statement:
    return get_object_or_404(jobs.noting_stopped(service.visible_to(request.user)), id=id)


def _group(request: HttpRequest) -> Group | None:
    return next((group for group in Group if group == request.GET.get("group")), None)


def _has_preview(statement: Statement) -> bool:
    return statement.state not in (State.RECEIVING, State.MATCHING, State.STOPPED)


def _to_next_step(statement: Statement) -> HttpResponse:
    has_choice = statement.state == State.STOPPED and statement.problem["option"]
    return HttpResponseRedirect(url("statement-mapping" if has_choice else "statement", statement.id))
