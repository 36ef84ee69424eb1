"""The CASES, APPROVALS and ALERTS sections of the `RECONCILE` setting."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import timedelta
from functools import cached_property
from typing import Any

from reconcile.conf import reader
from reconcile.core.quantities import count, seconds
from reconcile.core.states import Risk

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


# Each alert channel's key, and the function that checks its value. `notifications/channels.py` fills it.
channel_keys: dict[str, Callable[[Any], None]] = {}


def check_url(url: Any, key: str) -> None:
    if not isinstance(url, str) or not url.startswith(("https://", "http://")):
        raise ValueError(f"{key} must begin with https:// or http://.")


@dataclass(frozen=True, repr=False)
class Alerts:
    """The section also takes `channel_keys`, whose values `of` and `every` give."""

    email: bool = False
    pagerduty_url: str = "https://events.pagerduty.com/v2/enqueue"
    trust_env: bool = False
    teams: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for team, own in _dict(self.teams, "TEAMS").items():
            _dict(own, f"TEAMS[{team!r}]", list(channel_keys))
        for key, check in channel_keys.items():
            if key in reader.given("ALERTS"):  # Even None is checked here. Only a team may use it for "off".
                check(reader.given("ALERTS")[key])
            for value in self.every(key):
                check(value)
        check_url(self.pagerduty_url, "PAGERDUTY_URL")

    def of(self, team: str, key: str) -> Any:
        return self.teams.get(team, {}).get(key, reader.given("ALERTS").get(key))

    def every(self, key: str) -> list[Any]:
        return [own[key] for own in (reader.given("ALERTS"), *self.teams.values()) if own.get(key)]

    @property
    def has_a_channel(self) -> bool:
        return self.email or any(map(self.every, channel_keys))
