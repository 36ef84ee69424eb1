"""What a channel is given, and what it must do."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from reconcile.conf.people import check_url
from reconcile.core.calls import Call
from reconcile.models.messages import Kind
from reconcile.outcomes import Outcome


@dataclass(frozen=True)
class Content:
    """A message in its reader's language. Every field is plain text, which the channel must escape."""

    kind: str
    title: str
    text: str = ""
    link: str = ""
    action: str = ""  # A label for the link.
    quote: str = ""  # A person's own words. A team's message has none.
    team: str = ""
    severity: str = "info"  # Or "warning", "error" or "critical".
    thread: str = ""  # The same in all messages about one incident, proposal or hold.


class Channel(ABC):
    """Reconcile records, paces and retries each alert. The channel only makes the call."""

    name: str  # It is stored with each alert, in at most 12 characters.
    setting: str  # The key of RECONCILE["ALERTS"], or of a team there, that turns it on and says where to.
    label: Any = ""  # What pages call it, if not by its name.
    kinds: Collection[str] = Kind.values  # Which of a team's messages it carries.
    dedupes_for: float | None = None  # Seconds in which it ignores a repeat. Without, no timeout is retried.
    rate: str | None = None

    @abstractmethod
    def send(self, call: Call, destination: Any, content: Content) -> Outcome:
        """`destination` is the setting's value. `call.http` raises on any status but 2xx."""

    def check(self, destination: Any) -> None:
        """Raise `ValueError` if the setting is wrong. The message must leave out its value, a secret."""
        if not isinstance(destination, str):
            raise ValueError(f"{self.setting} must be text.")

    def secrets(self, destination: Any) -> list[str]:
        """What must never appear in a log or in stored evidence."""
        return [destination]

    def is_on(self, destination: Any) -> bool:
        return bool(destination)


class UrlChannel(Channel):
    """One whose setting is a dict of these keys. An empty URL turns it off."""

    keys: tuple[str, ...] = ("URL", "SECRET")

    def check(self, destination: Any) -> None:
        if not isinstance(destination, Mapping) or "URL" not in destination or destination.keys() - self.keys:
            raise ValueError(f"{self.setting} must be a dict of {' and '.join(self.keys)}.")
        if not all(isinstance(value, str) for value in destination.values()):
            raise ValueError(f"Each value in {self.setting} must be text.")
        if destination["URL"]:
            check_url(destination["URL"], f"The URL of {self.setting}")

    def secrets(self, destination: Mapping[str, str]) -> list[str]:
        parts = urlsplit(destination["URL"])
        tokens = [parts.path.rpartition("/")[2], *(value for _, value in parse_qsl(parts.query))]
        # A short part, such as "messages", is a word and no token.
        return [*destination.values(), *(token for token in tokens if len(token) >= 16)]

    def is_on(self, destination: Any) -> bool:
        return bool(destination and destination["URL"])
