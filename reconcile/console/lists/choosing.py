"""Reading which rows a request is about. A row that the viewer may not see gives a 404."""

from typing import Any

from django.contrib.auth import get_user_model
from django.core.exceptions import BadRequest, ValidationError
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, QueryDict
from django.shortcuts import get_object_or_404
from django.utils.translation import gettext as _

from reconcile.access.permissions import User, scope
from reconcile.cases import locks, siblings
from reconcile.console.lists.paging import whole_number
from reconcile.errors import LimitExceeded, Refused
from reconcile.models.cases import Case, CaseQuerySet

MOST = 10_000


def visible(request: HttpRequest, rows: QuerySet[Any, Any], pk: int | None) -> Any:
    return get_object_or_404(scope(request.user, rows), pk=pk)


def ids_in(data: QueryDict, name: str) -> list[int]:
    """Ids may be joined by commas in one field, because Django takes only a thousand fields in a form."""
    parts = [part for value in data.getlist(name) for part in value.split(",") if part]
    within_limit(len(parts))
    return list(dict.fromkeys(whole_number(part, name) or 0 for part in parts))


def within_limit(count: int) -> None:
    if count > MOST:
        message = _("One action covers at most %(most)s rows. Narrow the filters.")
        raise LimitExceeded(message % {"most": f"{MOST:,}"})


def chosen(request: HttpRequest, rows: QuerySet[Any, Any], name: str) -> QuerySet[Any, Any]:
    """Exactly the rows that the form named."""
    ids = ids_in(request.POST if request.method == "POST" else request.GET, name)
    if not ids:
        raise Refused(_("Select at least one row."))
    found = scope(request.user, rows).filter(id__in=ids)
    if found.count() != len(ids):
        raise Http404
    return found


def chosen_cases(request: HttpRequest) -> CaseQuerySet:
    return whole(chosen(request, Case.objects.all(), "case"))


def whole(rows: QuerySet[Case]) -> CaseQuerySet:
    """A row of the queue stands for the open cases of all its operation's stages."""
    others = siblings.of(rows.only("stage_id", "operation_id"))
    return Case.objects.filter(id__in={*locks.ids_of(rows), *locks.ids_of(others)})


def person(request: HttpRequest, name: str) -> User | None:
    if not (pk := (request.POST if request.method == "POST" else request.GET).get(name)):
        return None
    model = get_user_model()
    try:
        return model._default_manager.get(pk=pk)
    except (model.DoesNotExist, ValueError, ValidationError):
        raise Refused(_("That person has no account here any more.")) from None


def asked(request: HttpRequest, *actions: str) -> str:
    """Which of a form's buttons was pressed."""
    if (action := request.POST.get("do", "")) not in actions:
        raise BadRequest(_("The form asked for an action that this page does not have."))
    if any("\0" in value for _name, values in request.POST.lists() for value in values):
        raise Refused(_("The form holds a null character, which cannot be stored."))
    return action
