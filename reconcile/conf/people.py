"""The CASES, APPROVALS and ALERTS sections of the `RECONCILE` setting."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import timedelta
from functools import cached_property
from typing import Any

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
        self.parsed_rules  # noqa: B018

    @cached_property
    def parsed_rules(self) -> list[Rule]:
        keys = [part.name for part in fields(Rule)]
        return [Rule(**_dict(rule, "A rule", keys)) for rule in self.rules]


_OF_A_TEAM = ("EMAIL_TO", "SLACK_WEBHOOK_URL", "PAGERDUTY_ROUTING_KEY")


@dataclass(frozen=True, repr=False)
class Alerts:
    email: bool = False
    email_to: Sequence[str] = ()
    slack_webhook_url: str = ""
    pagerduty_routing_key: str = ""
    pagerduty_url: str = "https://events.pagerduty.com/v2/enqueue"
    trust_env: bool = False
    teams: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for team, own in _dict(self.teams, "TEAMS").items():
            _dict(own, f"TEAMS[{team!r}]", _OF_A_TEAM)
        if not all(isinstance(addresses, list | tuple) for addresses in self.every("EMAIL_TO")):
            raise ValueError("EMAIL_TO must be a list of addresses.")
        # The values are secrets, so the messages leave them out.
        if not all(isinstance(key, str) for key in self.every("PAGERDUTY_ROUTING_KEY")):
            raise ValueError("PAGERDUTY_ROUTING_KEY must be text.")
        for url in [*self.every("SLACK_WEBHOOK_URL"), self.pagerduty_url]:
            if not isinstance(url, str) or not url.startswith(("https://", "http://")):
                raise ValueError("SLACK_WEBHOOK_URL and PAGERDUTY_URL must begin with https://.")

    def of(self, team: str, key: str) -> Any:
        return self.teams.get(team, {}).get(key, getattr(self, key.lower()))

    def every(self, key: str) -> list[Any]:
        values = [getattr(self, key.lower()), *(own.get(key) for own in self.teams.values())]
        return [value for value in values if value]
