"""SMS through Twilio."""

import base64
import hmac
import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import httpx

from reconcile.core import redaction
from reconcile.core.calls import Call
from reconcile.core.definitions import Account, Provider
from reconcile.core.reasons import _
from reconcile.errors import DefinitionError
from reconcile.outcomes import Accepted, Done, KeyRefused, Outcome, Rejected, Unknown
from reconcile.providers import reading
from reconcile.providers.about import About
from reconcile.providers.events import BadSignature, Delivery, Event
from reconcile.providers.http import replies

REFERENCE = "reconcile_ref"  # The parameter in the status callback's URL.
CLOCK_SLACK = 600  # How far Twilio's clock may be from the database's.
RETRIES = "rc=5&rp=all"  # As the URL's fragment. Without it, a callback that gets a 4xx or 5xx is lost.
_LOGS = "https://console.twilio.com/us1/monitor/logs/sms"
_BAD_CREDENTIALS = 20003
_HASHES = {"HMAC_SHA1": "sha1", "HMAC_SHA256": "sha256"}
_FAILED = {"failed", "undelivered", "canceled"}
_DONE = {"delivered": {"delivered", "read"}, "sent": {"delivered", "read", "sent"}}


class Twilio(Provider):
    about = About(
        lookup="by its id; else likely matches",
        webhook="signed, with no time",
        live_key="assumed",
        tested_on="our own stand-in",
    )
    request_id_headers = ("twilio-request-id",)

    def __init__(
        self,
        name: str,
        *,
        account_sid: str = "",
        auth_token: str = "",
        sender: str = "",
        callback_url: str = "",
        api_key: tuple[str, str] | None = None,
        webhook_secret: str | Iterable[str] = (),
        done_when: str = "delivered",
        **options: Any,
    ) -> None:
        """`sender` is a number or a messaging service. `callback_url` is our public webhook URL."""
        of = f"Provider {name!r}: "
        if done_when not in _DONE:
            raise DefinitionError(f'{of}done_when is "delivered" or "sent", not {done_when!r}.')
        if callback_url and not re.match(r"https?://[^/]", callback_url):
            raise DefinitionError(f"{of}callback_url must begin with https:// and a host.")
        self.sender, self.callback_url, self.done_when = sender, callback_url, done_when
        self._account_sid, self._is_real = account_sid, "base_url" not in options
        defaults: dict[str, Any] = {
            "base_url": "https://api.twilio.com",
            "dedupes_for": None,
            "settles_within": timedelta(hours=10),  # The longest that a message may queue.
            "read_timeout": 15,
            "deadline": 30,
            "lookup_after": (10, 60, 600, 3600),
        }
        if account_sid or auth_token or not options.get("accounts"):
            defaults |= self._credentials(account_sid, auth_token, api_key, webhook_secret, callback_url, of)
            defaults["account"] = account_sid
        if not options.get("accounts"):
            defaults["dashboard"] = f"{_LOGS}/{account_sid}/{{provider_ref}}"
        super().__init__(name, **{**defaults, **options})

    def make_account(
        self,
        account_sid: str,
        *,
        auth_token: str,
        sender: str = "",
        api_key: tuple[str, str] | None = None,
        webhook_secret: str | Iterable[str] = (),
        live: bool | None = None,
    ) -> Account:
        """For `accounts`: an account or a subaccount. Its callbacks come to `callback_url` and its SID."""
        url = urlsplit(self.callback_url)
        own_url = url._replace(path=f"{url.path.rstrip('/')}/{account_sid}").geturl() if url.netloc else ""
        with redaction.scoped([]):
            made = self._credentials(account_sid, auth_token, api_key, webhook_secret, own_url)
        made["live"] = made["live"] if live is None else live
        return Account(account_sid, **made, options={"sender": sender, "callback_url": own_url})

    def _credentials(
        self,
        account_sid: str,
        auth_token: str,
        api_key: tuple[str, str] | None,
        webhook_secret: str | Iterable[str],
        callback_url: str,
        of: str = "",
    ) -> dict[str, Any]:
        if not re.fullmatch(r"AC\w+", account_sid or "") or not auth_token:
            raise DefinitionError(f"{of}give the account_sid, which begins with AC, and its auth_token.")
        user, password = api_key or (account_sid, auth_token)
        signers = [auth_token, *reading.secrets_from(webhook_secret)]
        return {
            "auth": httpx.BasicAuth(user, password),
            "secrets": [*signers, password],
            # Test credentials look like real ones, so it is live unless told otherwise.
            "live": True if self._is_real else None,
            "webhook": TwilioWebhook(signers, callback_url, self.done_when),
        }

    def _messages(self, call: Call) -> str:
        return f"/2010-04-01/Accounts/{call.account.id if self.accounts else self._account_sid}/Messages"

    def send(self, call: Call, *, to: str, text: str = "", sender: str = "", **fields: Any) -> Outcome:
        """`fields` go to Twilio as they are, such as `MediaUrl` or `ValidityPeriod`."""
        sender = sender or call.account.options.get("sender") or self.sender
        form = {"To": to, "MessagingServiceSid" if _is_service(sender) else "From": sender, "Body": text}
        if callback_url := call.account.options.get("callback_url", self.callback_url):
            url = urlsplit(callback_url)
            query = "&".join(filter(None, [url.query, urlencode({REFERENCE: call.reference})]))
            form["StatusCallback"] = url._replace(query=query, fragment=url.fragment or RETRIES).geturl()
        form = {name: value for name, value in {**fields, **form}.items() if value != ""}
        return self._read(call.http.post(f"{self._messages(call)}.json", data=form).json())

    def find(self, call: Call, *, to: str, text: str = "", sender: str = "") -> Outcome:
        """Without Twilio's id there is no proof either way, only messages that look like ours."""
        if call.provider_ref:
            reply = call.http.get(f"{self._messages(call)}/{quote(call.provider_ref, safe='')}.json")
            return self._read(reply.json())
        sender = sender or call.account.options.get("sender") or self.sender
        # No filter by date: that is the date sent, which a queued message lacks. The newest come first.
        filters: dict[str, Any] = {"To": to, "PageSize": 200}
        if sender and not _is_service(sender):
            filters["From"] = sender
        page = call.http.get(f"{self._messages(call)}.json", params=filters).json()
        likely = list(_alike(reading.listed(page.get("messages"), "messages"), call.started_at, text))
        if not likely:
            reason = _("Twilio cannot be searched by our reference, and lists no message like this one.")
            return Unknown(reason)
        reason = _(
            "Twilio cannot be searched by our reference. %(count)s of its messages may be this one.",
            count=len(likely),
        )
        return Unknown(reason, details={"likely": likely[: reading.MOST_LIKELY]})

    def _read(self, message: Mapping[str, Any]) -> Outcome:
        facts = {"provider_ref": message["sid"], "account": message["account_sid"]}
        return _outcome(message["status"], message.get("error_code"), self.done_when, facts)

    def classify(self, error: Exception) -> Outcome | None:
        number = reading.error_body(error).get("code")
        if not number or not isinstance(error, httpx.HTTPStatusError):
            return None
        status = error.response.status_code
        reason = _("Twilio refused it with error %(code)s.", code=reading.code(number))
        if status == 401 or (status == 403 and number == _BAD_CREDENTIALS):
            return KeyRefused(reason=reason)
        return Rejected(reason) if status in replies.REFUSALS else None


class TwilioWebhook:
    """The signature bears no time. An old delivery can only repeat a status that was once true."""

    def __init__(self, secrets: list[str], public_url: str, done_when: str) -> None:
        self._secrets, self._public_url, self._done_when = secrets, public_url, done_when

    def verify(self, delivery: Delivery) -> None:
        settings = delivery.headers.get("x-twilio-webhooks-signature-settings", "")
        named = re.search(r"(?:^|,)\s*algorithm\s*=\s*([^,\s]+)", settings)
        if (algorithm := _HASHES.get(named[1].upper() if named else "HMAC_SHA1")) is None:
            raise BadSignature("The signature's algorithm is not known.")
        fields = "".join(name + value for name, value in sorted(set(_form(delivery))))
        expected = (
            base64.b64encode(hmac.digest(secret.encode(), (url + fields).encode(), algorithm)).decode()
            for secret in self._secrets
            for url in self._spellings(delivery.url)
        )
        if not reading.any_equal(expected, [delivery.headers.get("x-twilio-signature", "")]):
            raise BadSignature("The signature is missing or wrong. Is callback_url the public address?")

    def _spellings(self, seen: str) -> Iterator[str]:
        """Twilio signs the URL that it called, with or without its port and its fragment."""
        url = urlsplit(self._public_url or seen)._replace(query=urlsplit(seen).query)
        host = re.sub(r":\d+$", "", url.netloc.rpartition("@")[2])
        for netloc in (host, f"{host}:{url.port or (443 if url.scheme == 'https' else 80)}"):
            for fragment in ("", url.fragment or RETRIES):
                yield url._replace(netloc=netloc, fragment=fragment).geturl()

    def events(self, delivery: Delivery) -> list[Event]:
        form = dict(_form(delivery))
        sid, status = form["MessageSid"], form.get("MessageStatus") or form["SmsStatus"]
        if status in ("received", "receiving"):
            return [Event(f"{sid}:{status}", status)]
        facts = {"provider_ref": sid, "account": form["AccountSid"]}
        outcome = _outcome(status, form.get("ErrorCode"), self._done_when, facts)
        reference = dict(parse_qsl(urlsplit(delivery.url).query)).get(REFERENCE, "")
        return [Event(f"{sid}:{status}", status, outcome, reference)]


def _form(delivery: Delivery) -> list[tuple[str, str]]:
    return parse_qsl(delivery.body.decode("utf-8", "replace"), keep_blank_values=True)


def _outcome(status: str, error: Any, done_when: str, facts: dict[str, Any]) -> Outcome:
    if status in _FAILED:
        why = f" (error {reading.code(error)})" if error else ""
        return Rejected(_("Twilio reports the message as %(status)s.", status=status + why), **facts)
    return (Done if status in _DONE[done_when] else Accepted)(**facts)


def _alike(messages: list[Any], since: float, text: str) -> Iterator[dict[str, str]]:
    for message in messages:
        created = parsedate_to_datetime(message["date_created"]).timestamp()
        if message["direction"] == "inbound" or created < since - CLOCK_SLACK:
            continue
        # Twilio may add to the text, as on a trial account, or have redacted it.
        if not text or not message.get("body"):
            why = _("Same recipient; the text was not compared.")
            yield reading.likely(message["sid"], message["status"], created, why)
        elif text in message["body"]:
            yield reading.likely(message["sid"], message["status"], created, _("Same recipient and text."))


def _is_service(sender: str) -> bool:
    return re.fullmatch(r"MG[0-9a-fA-F]{32}", sender) is not None
