"""The CASES, APPROVALS and ALERTS sections of the `RECONCILE` setting."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import timedelta
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string
from django.utils.translation import check_for_language

from reconcile.conf import reader
from reconcile.core.quantities import count, seconds
from reconcile.core.states import Risk

if TYPE_CHECKING:
    from reconcile.notifications.channels import Channel

HOUR = 3600.0


def _dict(given: Any, what: str, keys: Sequence[str] = ()) -> Mapping[str, Any]:
    if not isinstance(given, Mapping):
        raise ValueError(f"{what} must be a dict, not {type(given).__name__}.")
    if unknown := [key for key in given if keys and key not in keys]:
        raise ValueError(f"{what} has no key {unknown[0]!r}. Its keys are: {', '.join(keys)}.")
    return given


@dataclass(frozen=True)
class Cases:
    default_team: str = "operations"
    default_owner: str = ""
    deadline: float = 4 * HOUR
    deadlines: Mapping[str, Any] = field(default_factory=dict)
    group_within: float = HOUR
    max_snooze: float = 30 * 24 * HOUR

    def __post_init__(self) -> None:
        if not 0 < len(self.default_team.strip()) <= 100:
            raise ValueError("DEFAULT_TEAM must be a name of 1 to 100 characters.")
        for reason in _dict(self.deadlines, "DEADLINES"):
            self.time_for(reason)

    def time_for(self, reason: str) -> timedelta:
        given = self.deadlines.get(reason, self.deadline)
        return timedelta(seconds=seconds(given, f"DEADLINES[{reason!r}]", positive=True))


@dataclass(frozen=True)
class Rule:
    approvers: int = 1
    group: str = ""
    environment: str = "production"
    operation: str = ""
    action: str = ""
    risk: str = ""
    amount: Mapping[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        count(self.approvers, "A rule's approvers")
        for part in fields(self):
            if part.type is str and not isinstance(getattr(self, part.name), str):
                raise ValueError(f"A rule's {part.name} must be text.")
        if not self.environment.strip():
            raise ValueError('A rule\'s environment is a name, or "*" for all.')
        if self.risk not in ("", *Risk):
            raise ValueError(f'A rule\'s risk is "safe" or "may_duplicate", not {self.risk!r}.')
        for currency, least in _dict(self.amount, "A rule's amount").items():
            if not (isinstance(currency, str) and len(currency) == 3 and currency.isalpha()):
                raise ValueError(f"A rule's amount is by currency code, such as USD, not {currency!r}.")
            count(least, f"A rule's amount in {currency}")


@dataclass(frozen=True)
class Approvals:
    rules: Sequence[Mapping[str, Any]] = ()
    expires_after: float = 24 * HOUR
    max_stages: int = 10_000
    first_batch: int = 10
    chunk: int = 200
    per_second: float = 100.0
    stop_after: int = 5

    def __post_init__(self) -> None:
        if not isinstance(self.rules, list | tuple):
            raise ValueError("RULES must be a list of dicts.")
        self.parsed_rules  # noqa: B018 Parsing the rules checks them.

    @cached_property
    def parsed_rules(self) -> list[Rule]:
        keys = [part.name for part in fields(Rule)]
        return [Rule(**_dict(rule, "A rule", keys)) for rule in self.rules]


SHIPPED_CHANNELS = tuple(
    f"reconcile.notifications.channels.{path}"
    for path in (
        *("email.Email", "pagerduty.PagerDuty", "webhook.Webhook"),
        *("chats.Slack", "chats.Feishu", "chats.DingTalk", "chats.WeCom"),
    )
)


def channels() -> dict[str, "Channel"]:
    """Ours and the host's, by name. They come before the rest of ALERTS, since each adds a key to it."""
    added = reader.given("ALERTS").get("CHANNELS", ())
    if not isinstance(added, list | tuple) or not all(isinstance(path, str) for path in added):
        raise ImproperlyConfigured('RECONCILE["ALERTS"]: CHANNELS must be a list of dotted paths.')
    return _loaded((*SHIPPED_CHANNELS, *added))


@cache
def _loaded(paths: tuple[str, ...]) -> dict[str, "Channel"]:
    found: dict[str, Channel] = {}
    for path in paths:
        try:
            channel = import_string(path)()
            if not re.fullmatch(r"[a-z0-9_]{1,12}", channel.name):
                raise ValueError("Its name must be 1 to 12 lower-case letters or digits.")
            taken = {
                *(other.setting for other in found.values()),
                *(key.name.upper() for key in fields(Alerts)),
            }
            if channel.name in found or channel.setting in taken:
                raise ValueError("Its name or its setting is taken.")
        except Exception as error:
            message = f'RECONCILE["ALERTS"]: {path} in CHANNELS is not a usable channel. {error}'
            raise ImproperlyConfigured(message) from error
        found[channel.name] = channel
    return found


def channel_keys() -> list[str]:
    return [channel.setting for channel in channels().values()]


def check_url(url: Any, key: str) -> None:
    if not isinstance(url, str) or not url.startswith(("https://", "http://")):
        raise ValueError(f"{key} must begin with https:// or http://.")


@dataclass(frozen=True, repr=False)
class Alerts:
    """The section also takes `channel_keys`, whose values `of` and `every` give."""

    email: bool = False
    language: str = ""
    channels: Sequence[str] = ()
    pagerduty_url: str = "https://events.pagerduty.com/v2/enqueue"
    trust_env: bool = False
    teams: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for team, own in _dict(self.teams, "TEAMS").items():
            _dict(own, f"TEAMS[{team!r}]", [*channel_keys(), "LANGUAGE"])
        for channel in channels().values():
            # Even None is checked here. Only a team may use it for "off".
            if channel.setting in reader.given("ALERTS"):
                channel.check(reader.given("ALERTS")[channel.setting])
            for value in self.every(channel.setting):
                channel.check(value)
        for language in self.every("LANGUAGE"):
            if not (isinstance(language, str) and check_for_language(language)):
                raise ValueError(f'LANGUAGE must be a code such as "en" or "zh-hans", not {language!r}.')
        check_url(self.pagerduty_url, "PAGERDUTY_URL")

    def language_of(self, team: str = "") -> str:
        return self.of(team, "LANGUAGE") or settings.LANGUAGE_CODE

    def of(self, team: str, key: str) -> Any:
        return self.teams.get(team, {}).get(key, reader.given("ALERTS").get(key))

    def every(self, key: str) -> list[Any]:
        return [own[key] for own in (reader.given("ALERTS"), *self.teams.values()) if own.get(key)]

    @property
    def has_a_channel(self) -> bool:
        return self.email or any(
            channel.is_on(value) for channel in channels().values() for value in self.every(channel.setting)
        )
