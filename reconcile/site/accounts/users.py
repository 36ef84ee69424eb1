"""User administration. Users are deactivated and never deleted, so their history keeps its names."""

from typing import Any

from axes.models import AccessAttempt
from axes.utils import reset
from django.contrib.auth import update_session_auth_hash
from django.contrib.auth.models import User
from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.db import transaction
from django.db.models import Q, Sum
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse
from django.utils import timezone
from django.utils.translation import gettext as _
from django.views.decorators.debug import sensitive_post_parameters

from reconcile.access import audit_trail, groups, permissions, roles
from reconcile.cases import wording
from reconcile.console.web.pages import done, page, render
from reconcile.errors import ReconcileError
from reconcile.models.access import Profile
from reconcile.site.accounts.forms import UserForm
from reconcile.site.accounts.lockout import key_of
from reconcile.site.accounts.tables import UserTable
from reconcile.site.conf import settings

PERMISSION = "reconcile.administer"


def _locked_names() -> set[str | None]:
    recent = AccessAttempt.objects.filter(attempt_time__gt=timezone.now() - settings.AXES_COOLOFF_TIME)
    tries = recent.values("username", "ip_address").annotate(failures=Sum("failures_since_start"))
    return {row["username"] for row in tries.filter(failures__gte=settings.AXES_FAILURE_LIMIT)}


@page(PERMISSION, methods=("GET",))
def users(request: Any) -> HttpResponse:
    permissions.require(roles.why_not_administer(request.user))
    text = request.GET.get("q", "").strip()[:200]
    found = User.objects.filter(Q(username__icontains=text) | Q(email__icontains=text))
    found = found.order_by("-is_active", "username").prefetch_related("groups", "merchants")
    shown = Paginator(found, 50).get_page(request.GET.get("page"))
    limits = dict(Profile.objects.filter(user__in=list(shown)).values_list("user_id", "tenants"))
    locked, role_groups = _locked_names(), groups.of_roles()
    rows = [
        {
            "user": user,
            "roles": [
                wording.label(role) for role, group in role_groups.items() if group in user.groups.all()
            ],
            "tenants": limits.get(user.pk),
            "locked": key_of(user.username) in locked,
        }
        for user in shown
    ]
    return render(request, "site/users.html", {"table": UserTable(rows), "page": shown, "text": text})


def _administered(request: Any, pk: int | None) -> User:
    permissions.require(roles.why_not_administer(request.user))
    user = User() if pk is None else get_object_or_404(User, pk=pk)
    if user.is_superuser and not request.user.is_superuser:
        raise PermissionDenied(_("Only a superuser can change a superuser."))
    return user


@sensitive_post_parameters()
@page(PERMISSION)
def user(request: Any, pk: int | None = None) -> HttpResponse:
    if request.method != "POST":
        return _edit(request, pk)
    with transaction.atomic():
        list(User.objects.filter(pk=pk or 0).select_for_update(no_key=True).values_list("pk"))
        return _edit(request, pk)


def _edit(request: Any, pk: int | None) -> HttpResponse:
    subject = _administered(request, pk)
    name = subject.username
    form = UserForm(request.POST if request.method == "POST" else None, instance=subject)
    if form.is_valid():
        try:
            saved = form.save_as(request.user)
        except ReconcileError as refusal:
            form.add_error(None, str(refusal))
        else:
            if saved.pk == request.user.pk and form.cleaned_data["new_password"]:
                update_session_auth_hash(request, saved)
                message = _("Your password is changed, and your other sessions are signed out.")
                return done(request, message, reverse("site:users"))
            return done(request, _("%(name)s is saved.") % {"name": saved.username}, reverse("site:users"))
    context = {"form": form, "pk": pk, "name": name, "locked": bool(pk) and key_of(name) in _locked_names()}
    return render(request, "site/user.html", context, 400 if form.errors else 200)


@page(PERMISSION, methods=("POST",))
def unlock(request: Any, pk: int) -> HttpResponse:
    name = _administered(request, pk).username
    if key_of(name) in _locked_names():
        audit_trail.record(request.user, "unlock_user", target=name)
    reset(username=key_of(name))
    return done(request, _("%(name)s can try to sign in again.") % {"name": name}, reverse("site:users"))
