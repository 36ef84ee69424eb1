import base64
import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from reconcile.core import redaction, registry
from reconcile.core.definitions.accounts import Account
from reconcile.core.definitions.errors import checked_errors
from reconcile.core.definitions.names import checked_name
from reconcile.core.identity import digest_of
from reconcile.core.quantities import Duration, Rate, count, optional_seconds, seconds
from reconcile.errors import DefinitionError
from reconcile.outcomes import Outcome

if TYPE_CHECKING:
    import httpx

_LIVE_KEY = re.compile(r"\b[a-z]{2,8}[_-]live[_-]\w", re.IGNORECASE)
_SECRET_NAME = re.compile(r"auth|key|token|secret|password|signature|cookie", re.IGNORECASE)
_API_KEY = re.compile(r"[a-z]{2,8}[_-](live|test)[_-]\w", re.IGNORECASE)
_SHORTEST_PASSWORD = 6
# What providers ask for in place of a password, where the user name is the key.
_FILLERS = ("x-oauth-basic", "api_token", "api_key", "apikey", "password", "unused", "notused", "anything")


def _in_login(user: Any, password: Any) -> list[str]:
    """A user name is often the account's name, and so is in ids and links. Alone, it is the API key."""
    user, password = (
        part.decode("latin-1") if isinstance(part, bytes) else str(part or "") for part in (user, password)
    )
    is_filler = len(password) < _SHORTEST_PASSWORD or len(set(password)) == 1
    if password.lower() in _FILLERS:
        return [user]
    return [user, password] if is_filler or _API_KEY.match(user) or _LIVE_KEY.search(user) else [password]


def _in_auth(auth: Any) -> list[str]:
    if isinstance(auth, tuple) and len(auth) == 2:
        return _in_login(*auth)
    scheme, _, packed = str(getattr(auth, "_auth_header", "")).partition(" ")  # As httpx.BasicAuth keeps it.
    if scheme == "Basic":
        return [packed, *_in_login(*base64.b64decode(packed).decode().split(":", 1))]
    if isinstance(password := getattr(auth, "_password", None), bytes):  # As httpx.DigestAuth does.
        return _in_login(getattr(auth, "_username", ""), password)
    secret = getattr(auth, "client_secret", None)  # As OAuth libraries do.
    return [secret] if isinstance(secret, str) else []


def _in_url(url: str | None) -> list[str]:
    parts = urlsplit(url or "")
    named = [value for key, value in parse_qsl(parts.query) if _SECRET_NAME.search(key)]
    return [*_in_login(unquote(parts.username or ""), unquote(parts.password or "")), *named]


def _credentials_of(account: Account) -> list[Any]:
    """Those in its headers, and those in its options, where an SDK's key is kept."""
    return [
        value
        for name, value in (*account.headers.items(), *account.options.items())
        if _SECRET_NAME.search(str(name)) or (isinstance(value, str) and _API_KEY.match(value))
    ]


def _secrets_of(account: Account) -> list[Any]:
    found = [*account.secrets, *(text for text in _credentials_of(account) if isinstance(text, str | bytes))]
    return found + [text for text in _in_auth(account.auth) + _in_url(account.base_url) if text != account.id]


def _has_live_key(secrets: Iterable[str]) -> bool:
    return any(_LIVE_KEY.search(str(text)) for text in secrets)


def flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool):
        raise DefinitionError(f"{name} is True or False, not {value!r}.")
    return value


def _is_transport(transport: Any, kind: str = "BaseTransport") -> bool:
    import httpx  # Declaring a provider does not otherwise need it.

    return isinstance(transport, getattr(httpx, kind))


class Provider:
    """An outside service and what it promises. Adapters subclass it."""

    request_id_headers: tuple[str, ...] = ("request-id", "x-request-id")
    idempotency_header = "Idempotency-Key"
    is_queue = False  # If true, it stands for a watched queue, and its stages are that queue's jobs.
    throttling_is_free = False  # If true, a throttled send uses no attempt. `max_calls` still bounds it.

    def __init__(
        self,
        name: str,
        base_url: str = "",
        *,
        dedupes_for: Duration | None,
        lookup_lag: Duration | None = None,
        retention: Duration | None = None,
        settles_within: Duration | None = None,
        errors_stay_open: bool = False,
        failures_are_final: bool = False,
        effects_through_call: bool = False,
        connect_timeout: Duration = 2,
        read_timeout: Duration = 5,
        deadline: Duration = 10,
        attempts: int = 5,
        backoff: Duration = 1,
        max_backoff: Duration = 3600,
        lookup_after: Iterable[Duration] = (5, 30, 300, 3600),
        rate: str | None = None,
        concurrency: int | None = None,
        reserve: float = 0.2,
        trip_after: int | None = 10,
        cooldown: Duration = 5,
        max_retry_after: Duration = 3600,
        max_requests: int = 25,
        max_response_bytes: int = 5_000_000,
        headers: Mapping[str, str] | None = None,
        auth: Any = None,
        verify: Any = True,
        proxy: str | None = None,
        trust_env: bool = False,
        transport: "httpx.BaseTransport | None" = None,
        async_transport: "httpx.AsyncBaseTransport | None" = None,
        errors: Mapping[Any, Any] | None = None,
        secrets: Iterable[str] = (),
        account: str = "",
        accounts: Callable[[str], Account | Sequence[Account] | None] | None = None,
        private_addresses: bool = False,
        live: bool | None = None,
        dashboard: str = "",
        webhook: Any = None,
        statement: Callable[..., Any] | None = None,
        internal: bool = False,
    ) -> None:
        self.name, self.internal = checked_name(name, "A provider"), internal
        if name in registry.providers:
            raise DefinitionError(f"Provider {name!r} is declared twice. Import the first, or rename one.")
        of = f"Provider {name!r}: "
        if base_url and not re.match(r"https?://[^/]", base_url):
            raise DefinitionError(f"{of}base_url must begin with http:// or https:// and a host.")
        if proxy and not proxy.startswith("http://"):
            raise DefinitionError(f"{of}proxy must be an http:// address that accepts CONNECT.")
        if transport is not None and not _is_transport(transport):
            raise DefinitionError(f"{of}transport is an httpx.BaseTransport, not {type(transport).__name__}.")
        if async_transport is not None and not _is_transport(async_transport, "AsyncBaseTransport"):
            kind = type(async_transport).__name__
            raise DefinitionError(f"{of}async_transport is an httpx.AsyncBaseTransport, not {kind}.")
        if (transport or async_transport) and (proxy or verify is not True):
            raise DefinitionError(
                f"{of}a transport makes its own connections, so give proxy and verify to it."
            )
        if statement is not None and not callable(statement):
            raise DefinitionError(f"{of}statement is a function of a call, a start and an end, or None.")
        if accounts is not None and (not callable(accounts) or inspect.iscoroutinefunction(accounts)):
            raise DefinitionError(f"{of}accounts is a plain function from a tenant to its Account.")
        if not 0 <= reserve < 1:
            raise DefinitionError(f"{of}reserve is a share from 0 up to 1, not {reserve!r}.")
        if not isinstance(lookup_after, Iterable):
            raise DefinitionError(f"{of}lookup_after is a list of waits, such as [5, 30, 300].")
        self.base_url = base_url
        self.dedupes_for = optional_seconds(dedupes_for, f"{of}dedupes_for", positive=True)
        self.lookup_lag = optional_seconds(lookup_lag, f"{of}lookup_lag")
        self.retention = optional_seconds(retention, f"{of}retention", positive=True)
        self.settles_within = optional_seconds(settles_within, f"{of}settles_within", positive=True)
        self.errors_stay_open = flag(errors_stay_open, f"{of}errors_stay_open")
        self.failures_are_final = flag(failures_are_final, f"{of}failures_are_final")
        self.effects_through_call = flag(effects_through_call, f"{of}effects_through_call")
        self.connect_timeout = seconds(connect_timeout, f"{of}connect_timeout", positive=True)
        self.read_timeout = seconds(read_timeout, f"{of}read_timeout", positive=True)
        self.deadline = seconds(deadline, f"{of}deadline", positive=True)
        self.attempts = count(attempts, f"{of}attempts")
        self.backoff = seconds(backoff, f"{of}backoff")
        self.max_backoff = seconds(max_backoff, f"{of}max_backoff")
        self.lookup_after = tuple(seconds(wait, f"{of}each of lookup_after") for wait in lookup_after)
        self.rate = None if rate is None else Rate.parse(rate, f"{of}rate")
        self.concurrency = None if concurrency is None else count(concurrency, f"{of}concurrency")
        self.reserve = reserve
        self.trip_after = None if trip_after is None else count(trip_after, f"{of}trip_after")
        self.cooldown = seconds(cooldown, f"{of}cooldown", positive=True)
        self.max_retry_after = seconds(max_retry_after, f"{of}max_retry_after")
        self.max_requests = count(max_requests, f"{of}max_requests")
        self.max_response_bytes = count(max_response_bytes, f"{of}max_response_bytes")
        self.headers = dict(headers or {})
        self.auth = auth
        self.verify = verify
        self.proxy = proxy
        self.trust_env = flag(trust_env, f"{of}trust_env")
        self.transport = transport
        serves_both = transport is not None and _is_transport(transport, "AsyncBaseTransport")
        self.async_transport: Any = async_transport or (transport if serves_both else None)
        self.errors = checked_errors(errors, of)
        self.account = account
        self.accounts = accounts
        self.private_addresses = flag(private_addresses, f"{of}private_addresses")
        self.dashboard = dashboard
        self.webhook = webhook
        self.statement = statement
        self.live = live

        credentials = [secrets] if isinstance(secrets, str) else list(secrets)
        credentials += _secrets_of(self.default_account)
        credentials += [text for text in _in_url(proxy) if text != account]
        redaction.protect(*credentials)
        if _has_live_key(credentials):
            self.live = True
        registry.providers[name] = self

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    @property
    def default_account(self) -> Account:
        """The one that its own arguments make. Without `accounts`, every tenant has it."""
        return Account(
            self.account,
            headers=self.headers,
            auth=self.auth,
            base_url=self.base_url,
            webhook=self.webhook,
            live=self.live,
        )

    def accounts_of(self, tenant: str) -> list[Account]:
        """The tenant's present account, and then any earlier ones. It runs the host's code."""
        if self.accounts is None:
            return [self.default_account]
        given: Any = self.accounts(tenant)
        found = list(given) if isinstance(given, list | tuple) else [] if given is None else [given]
        if not all(isinstance(account, Account) for account in found):
            raise DefinitionError("accounts must return an Account, a list of them, or None.")
        if found and not found[0].id and self._has_its_own(found[0]):
            raise DefinitionError("An account needs an id, or tenants would be taken to share it.")
        return [self._completed(account) for account in found]

    def _has_its_own(self, account: Account) -> bool:
        has_login = account.headers != self.headers or account.auth not in (None, self.auth)
        return has_login or bool(account.options) or self.is_elsewhere(account)

    def _completed(self, account: Account) -> Account:
        """Our credentials never go beside an account's own, nor to an address that it chose."""
        secrets = _secrets_of(account)
        has_credentials = account.auth is not None or bool(_credentials_of(account))
        inherits = not has_credentials and not self.is_elsewhere(account)
        replaced = {name.lower() for name in account.headers}
        ours = {
            name: value
            for name, value in self.headers.items()
            if name.lower() not in replaced and (inherits or not _SECRET_NAME.search(name))
        }
        return replace(
            account,
            headers={**ours, **account.headers},
            auth=self.auth if inherits else account.auth,
            base_url=account.base_url or self.base_url,
            live=_has_live_key(secrets) or (self.live if account.live is None else account.live),
            secrets=secrets,
        )

    def is_elsewhere(self, account: Account) -> bool:
        """Whether the account has an address of its own."""
        return account.base_url not in ("", self.base_url)

    def address_of(self, account: Account) -> str:
        """What is stored of an account's own address, which may hold a secret. It is "" if it has none."""
        if not self.is_elsewhere(account):
            return ""
        parts = urlsplit(account.base_url)
        return digest_of(parts.netloc.rpartition("@")[2].lower() + parts.path.rstrip("/"))[:12]

    def classify(self, error: Exception) -> Outcome | None:
        """What an exception from a send means, if this provider can tell. None leaves it to the engine."""
        return None

    def dashboard_url(self, provider_ref: str, reference: str = "") -> str:
        """Where a person sees this effect at the provider, or "" if there is no such page."""
        if "{provider_ref}" in self.dashboard and not provider_ref:
            return ""
        url = self.dashboard.replace("{provider_ref}", quote(provider_ref, safe=""))
        return url.replace("{reference}", quote(reference, safe=""))
