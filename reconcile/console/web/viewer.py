"""The viewer's time zone, language and theme: their preference, or else what their browser says."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import tzinfo
from functools import cache
from urllib.parse import unquote
from zoneinfo import ZoneInfo, available_timezones

from django.http import HttpRequest
from django.utils import timezone, translation
from django.utils.translation.trans_real import parse_accept_lang_header

from reconcile import conf
from reconcile.access.permissions import profile_of
from reconcile.models.access import Profile
from reconcile.models.console import Preference

LANGUAGES = {"en": "English", "zh-hans": "简体中文"}
ZONE_COOKIE = "reconcile_zone"  # Set by the script.


@cache
def zone_names() -> frozenset[str]:
    return frozenset(available_timezones() - {"localtime", "Factory"})


def preference_of(request: HttpRequest) -> Preference:
    if "reconcile_preference" not in request.__dict__:
        user = request.user
        found = Preference.objects.filter(user_id=user.pk).first() if user.is_authenticated else None
        request.__dict__["reconcile_preference"] = found or Preference(user_id=user.pk)
    return request.__dict__["reconcile_preference"]


def _profile(request: HttpRequest) -> Profile:
    return profile_of(request.user) if request.user.is_authenticated else Profile()


def zone_of(request: HttpRequest) -> tzinfo:
    for name in (_profile(request).time_zone, unquote(request.COOKIES.get(ZONE_COOKIE, ""))):
        if name in zone_names():
            return ZoneInfo(name)
    return timezone.get_current_timezone()


def language_of(request: HttpRequest) -> str:
    return language_asked(request, _profile(request).language)


def language_asked(request: HttpRequest, preferred: str = "") -> str:
    """It makes no query."""
    asked = [code for code, _ in parse_accept_lang_header(request.headers.get("Accept-Language", ""))]
    by_family = {code.partition("-")[0]: code for code in LANGUAGES}
    families = (code.partition("-")[0] for code in [preferred, *asked])
    return next((by_family[family] for family in families if family in by_family), "en")


def remember_language(request: HttpRequest) -> None:
    """For their mail, which is written with no browser to ask."""
    if _profile(request).language or "Accept-Language" not in request.headers:
        return
    kept, language = preference_of(request), language_of(request)
    if language.partition("-")[0] != (kept.browser_language or conf.alerts().language_of()).partition("-")[0]:
        Preference.objects.update_or_create(user_id=kept.user_id, defaults={"browser_language": language})


@contextmanager
def as_seen_by(request: HttpRequest) -> Iterator[None]:
    with timezone.override(zone_of(request)), translation.override(language_of(request)):
        yield
