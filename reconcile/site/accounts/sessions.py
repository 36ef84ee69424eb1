"""Signing in, where a person starts, and their own password."""

from typing import Any

from django.contrib import auth
from django.contrib.auth.decorators import login_required
from django.contrib.auth.forms import AuthenticationForm, PasswordChangeForm
from django.contrib.sessions.models import Session
from django.http import HttpResponse, HttpResponseRedirect
from django.shortcuts import redirect, resolve_url
from django.urls import reverse
from django.utils import timezone
from django.utils.translation import gettext as _
from django.views.decorators.debug import sensitive_post_parameters

from reconcile.access import audit_trail, sign_ins
from reconcile.console.web.pages import done, page, render, way_back
from reconcile.site.conf import settings


@sensitive_post_parameters()
@page(public=True)
def sign_in(request: Any) -> HttpResponse:
    onward = way_back(request) if "next" in request.GET or "next" in request.POST else ""
    if onward in ("", reverse("reconcile:overview")):  # A merchant starts on another page.
        onward = resolve_url(settings.LOGIN_REDIRECT_URL)
    form = AuthenticationForm(request, request.POST if request.method == "POST" else None)
    if form.is_valid():
        auth.login(request, form.get_user())
        sign_ins.signed_in(request.user)
        return HttpResponseRedirect(onward)
    return render(request, "site/sign_in.html", {"form": form, "next": onward, "oidc": settings.OIDC_ISSUER})


def end_all(user: Any) -> None:
    """Django only ignores an inactive user's sessions, which would work again once the user is back."""
    live = Session.objects.filter(expire_date__gt=timezone.now()).iterator()
    theirs = [row.pk for row in live if row.get_decoded().get(auth.SESSION_KEY) == str(user.pk)]
    Session.objects.filter(pk__in=theirs).delete()


@login_required
def home(request: Any) -> HttpResponse:
    only_a_merchant = not request.user.has_module_perms("reconcile") and request.user.merchants.exists()
    return redirect("operations:exports" if only_a_merchant else "reconcile:overview")


@sensitive_post_parameters()
@login_required
@page(public=True)
def password(request: Any) -> HttpResponse:
    form = PasswordChangeForm(request.user, request.POST if request.method == "POST" else None)
    if form.is_valid():
        auth.update_session_auth_hash(request, form.save())
        audit_trail.record(request.user, "set_password", target=request.user.get_username())
        return done(
            request,
            _("Your password is changed, and your other sessions are signed out."),
            reverse("site:password"),
        )
    return render(request, "site/password.html", {"form": form})
