"""Signing in and out, and preferences."""

from collections.abc import Callable, Iterable
from typing import Any

from django import forms
from django.conf import settings
from django.contrib import auth
from django.contrib.auth.forms import AuthenticationForm
from django.contrib.auth.views import redirect_to_login
from django.forms import model_to_dict
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import redirect
from django.utils.translation import gettext_lazy as _

from reconcile import conf, throttle
from reconcile.access import permissions, roles, sign_ins
from reconcile.cases import routing
from reconcile.console.web import viewer
from reconcile.console.web.forms import EditForm
from reconcile.console.web.links import url
from reconcile.console.web.pages import done, host_signs_in, page, render, way_back
from reconcile.models.console import Preference
from reconcile.notifications import readers


@page(public=True)
def sign_in(request: HttpRequest) -> HttpResponse:
    has_next = "next" in request.GET or "next" in request.POST
    onward = way_back(request) if has_next else url("overview")
    if host_signs_in():
        # Our own form would bypass the host's sign-in rules, such as a second factor.
        return redirect_to_login(onward)
    form = AuthenticationForm(request, request.POST or None)
    if form.is_bound:
        typed = request.POST.get("username", "").replace("\0", "").strip()
        try:
            throttle.check(
                "sign-in", f"{throttle.caller_of(request)} {typed.casefold()}", conf.console().sign_in_rate
            )
        except throttle.Throttled as refusal:
            sign_ins.locked_out(routing.user_named(typed), refusal.retry_after)
            raise
        if form.is_valid():
            auth.login(request, form.get_user())
            sign_ins.signed_in(request.user)
            return HttpResponseRedirect(onward)
    return render(request, "reconcile/sign_in.html", {"form": form, "next": onward})


@page(public=True)
def sign_out(request: HttpRequest) -> HttpResponse:
    if request.method != "POST":
        return render(request, "reconcile/sign_out.html")
    sign_ins.signed_out(request.user)
    auth.logout(request)
    return redirect(settings.LOGOUT_REDIRECT_URL or "reconcile:sign-out")


def _menu(label: Any, choices: Callable[[], Iterable[tuple[str, Any]]]) -> forms.ChoiceField:
    follow = ("", _("As my browser says"))
    return forms.ChoiceField(label=label, required=False, choices=lambda: [follow, *choices()])


class PreferenceForm(EditForm, forms.Form):
    time_zone = _menu(_("Time zone"), lambda: [(name, name) for name in sorted(viewer.zone_names())])
    language = _menu(_("Language"), viewer.LANGUAGES.items)
    theme = _menu(_("Theme"), lambda: [("light", _("Light")), ("dark", _("Dark"))])
    shortcuts = forms.BooleanField(label=_("Use single-key shortcuts"), required=False)


class MailForm(EditForm, forms.Form):
    topics = forms.MultipleChoiceField(
        label=_("Mail me when"),
        required=False,
        choices=[(topic, label) for topic, (label, _kinds) in readers.TOPICS.items()],
        widget=forms.CheckboxSelectMultiple,
        help_text=_(
            "Once you have heard of an incident, a later case in it may bring no message. "
            "No mail is sent when the case of a failed alert opens or passes its deadline."
        ),
    )

    def __init__(self, kept: Preference, data: Any = None) -> None:
        super().__init__(
            data, initial={"topics": [name for name in readers.TOPICS if name not in kept.muted]}
        )


@page(methods=("POST",))
def choose_mail(request: HttpRequest) -> HttpResponse:
    """What is turned off is stored, so that a topic which is added later starts on."""
    kept = viewer.preference_of(request)
    form = MailForm(kept, request.POST)
    if not form.is_valid():
        return _show_preferences(request, _preference_form(request, None), form)
    muted = [topic for topic in readers.TOPICS if topic not in form.cleaned_data["topics"]]
    Preference.objects.update_or_create(user_id=kept.user_id, defaults={"muted": muted})
    return done(request, str(_("Your preferences are saved.")), url("preferences"))


@page()
def preferences(request: HttpRequest) -> HttpResponse:
    kept, form = viewer.preference_of(request), _preference_form(request, request.POST or None)
    if form.is_valid():
        given = form.cleaned_data
        roles.set_preferences(request.user, time_zone=given["time_zone"], language=given["language"])
        looks = {"theme": given["theme"], "shortcuts": given["shortcuts"]}
        Preference.objects.update_or_create(user_id=kept.user_id, defaults=looks)
        with viewer.as_seen_by(request):
            return done(request, str(_("Your preferences are saved.")), url("preferences"))
    return _show_preferences(request, form, MailForm(kept))


def _preference_form(request: HttpRequest, data: Any) -> PreferenceForm:
    profile, kept = permissions.profile_of(request.user), viewer.preference_of(request)
    return PreferenceForm(data, initial={**model_to_dict(profile), **model_to_dict(kept)})


def _show_preferences(request: HttpRequest, form: PreferenceForm, mail_form: MailForm) -> HttpResponse:
    context = {
        "form": form,
        "mail_form": mail_form,
        "mail_is_on": conf.alerts().email,
        "address": readers.address_of(request.user),
        "gets_team_mail": readers.gets_team_mail(request.user),
    }
    return render(request, "reconcile/preferences.html", context)
