"""Mail over SMTP. Nothing is sent until the final dot, and nothing can be asked after it."""

import re
import smtplib
import ssl
import time
from collections.abc import Iterable
from contextlib import suppress
from copy import deepcopy
from email import policy
from email.message import EmailMessage, Message
from email.utils import formatdate, getaddresses, parseaddr
from typing import Any

from reconcile.core.attempt_logs import RequestLog
from reconcile.core.calls import Call
from reconcile.core.definitions import Account, Provider
from reconcile.core.reasons import _, not_sent
from reconcile.errors import DefinitionError
from reconcile.outcomes import Done, KeyRefused, Outcome, Rejected, Retry, Unknown, Unsendable
from reconcile.providers import addresses
from reconcile.providers.about import About

PORTS = {"starttls": 587, "tls": 465, "none": 25}
_PIECE = 65_536
_ENHANCED_STATUS = re.compile(rb"[245]\.\d{1,3}\.\d{1,3}\b")
_QUEUE_ID = re.compile(
    rb"queued as <?([\w.-]{4,100})"  # Postfix.
    rb"|\bid=([\w.-]{4,100})"  # Exim.
    rb"|^Ok ([0-9a-f]{16}-[0-9a-f-]{8,80})"  # Amazon SES, which also puts it in place of our Message-ID.
    rb"|(\w{8,100}) Message accepted"  # Sendmail.
)
_LOGIN_REFUSED = (530, 534, 535, 538)  # RFC 4954.
_TOO_MANY_RECIPIENTS = 552  # At RCPT, RFC 5321 asks that it be taken for 452.


class Smtp(Provider):
    about = About(lookup="none", live_key="set `live`", tested_on="aiosmtpd, a real server")
    request_id_headers = ()

    def __init__(
        self,
        name: str,
        *,
        host: str = "",
        port: int | None = None,
        security: str = "starttls",
        username: str = "",
        password: str = "",
        sender: str = "",
        **options: Any,
    ) -> None:
        of = f"Provider {name!r}: "
        if not (host or options.get("accounts")) or security not in PORTS:
            raise DefinitionError(f'{of}give a host, and "starttls", "tls" or "none" as security.')
        self.host, self.port, self.security = host, port or PORTS[security], security
        self.sender, self._login = sender, (username, password)
        defaults: dict[str, Any] = {
            "dedupes_for": None,
            "connect_timeout": 10,
            "read_timeout": 60,
            "deadline": 120,
            "backoff": 30,
            "attempts": 12,  # About five hours in all. A 4xx is often greylisting, which can want hours.
            "secrets": [password],
        }
        super().__init__(name, **{**defaults, **options})

    def make_account(
        self,
        id: str,
        *,
        host: str = "",
        port: int | None = None,
        security: str = "starttls",
        username: str = "",
        password: str = "",
        sender: str = "",
        live: bool | None = None,
    ) -> Account:
        """For `accounts`: a login at the provider's server, or with `host` a server of the tenant's own."""
        if not (host or self.host) or security not in PORTS:
            raise DefinitionError(
                'An SMTP account needs a host, and "starttls", "tls" or "none" as security.'
            )
        options: dict[str, Any] = {"sender": sender}
        if host:
            options["server"] = (host, port or PORTS[security], security)
        if host or username:
            options["login"] = (username, password)
        return Account(id, live=live, secrets=[password], options=options)

    def is_elsewhere(self, account: Account) -> bool:
        return "server" in account.options

    def send(
        self,
        call: Call,
        *,
        to: str | Iterable[str],
        subject: str,
        text: str,
        html: str = "",
        sender: str = "",
        partial: bool = False,
    ) -> Outcome:
        sender = sender or call.account.options.get("sender") or self.sender
        message = EmailMessage(policy.SMTP.clone(cte_type="7bit"))
        try:
            message["From"], message["Subject"] = sender, subject
            message["To"] = to if isinstance(to, str) else ", ".join(to)
        except (ValueError, IndexError, AttributeError):  # The parser meets bad addresses with the last two.
            return Unsendable(_("Not sent: a header holds a line break or an address that cannot be read."))
        message.set_content(text)
        if html:
            message.add_alternative(html, subtype="html")
        return self.send_message(call, message, partial=partial)

    def send_message(
        self, call: Call, message: Message, *, recipients: Iterable[str] = (), partial: bool = False
    ) -> Outcome:
        """Done means that the server took it. With `partial`, recipients refused for good are left out."""
        message = deepcopy(message)
        named = [str(address) for header in ("To", "Cc", "Bcc") for address in message.get_all(header, ())]
        sender = parseaddr(str(message["Sender"] or message["From"] or ""))[1]
        to = list(dict.fromkeys(address for _, address in getaddresses(list(recipients) or named)))
        if not to or not all(re.fullmatch(r"[^\0-\x1f<>]+@[^\s<>@]+", address) for address in [sender, *to]):
            return Unsendable(_("Not sent: the sender or a recipient is missing, or is not an address."))
        international = not "".join([sender, *to]).isascii()
        message_id = f"{call.reference}@{sender.rpartition('@')[2].encode('idna').decode()}"
        del message["Bcc"], message["Message-ID"]
        message["Message-ID"] = f"<{message_id}>"
        if "Date" not in message:
            message["Date"] = formatdate()
        if international and isinstance(message, EmailMessage):
            message.policy = policy.SMTPUTF8
        content = re.sub(rb"\r\n|\r|\n", b"\r\n", message.as_bytes())

        logged, began = call.permit(), time.perf_counter()
        host, port, _security = call.account.options.get("server", (self.host, self.port, ""))
        logged.method, logged.host = "SMTP", f"{host}:{port}"
        talk = _Conversation(self, call)
        try:
            talk.open()
            refused = talk.address(sender, to, international, not content.isascii(), partial)
            queue_id = talk.deliver(content)
        except addresses.PrivateAddress as error:
            logged.sent = logged.may_have_effect = False
            return Retry(reason=not_sent(error))
        except (OSError, UnicodeError) as error:  # smtplib's errors are OSErrors.
            outcome = _meaning_of(error, talk.dot_sent)
            _log_failure(logged, error, outcome)
            return outcome
        finally:
            logged.took_ms = round((time.perf_counter() - began) * 1000)
            talk.close()
        logged.status, logged.request_id = 250, queue_id
        details = {"accepted": len(to) - len(refused), "refused": refused, "queue_id": queue_id}
        return Done(provider_ref=message_id, details=details)


class _TryLater(smtplib.SMTPResponseException):
    """A 5xx that is not for good."""


class _Conversation:
    """smtplib's own `sendmail` does not tell whether it had got as far as the dot."""

    def __init__(self, provider: Smtp, call: Call) -> None:
        self.provider, self.call = provider, call
        self.dot_sent = False
        self._server: smtplib.SMTP | None = None

    def _bounded(self, timeout: float) -> float:
        if (left := self.call.time_left) <= 0:
            raise TimeoutError
        return min(timeout, left)

    @property
    def server(self) -> smtplib.SMTP:
        """With its timeout cut to what is left of the deadline."""
        if self._server is None or self._server.sock is None:
            raise smtplib.SMTPServerDisconnected
        self._server.sock.settimeout(self._bounded(self.provider.read_timeout))
        return self._server

    def open(self) -> None:
        provider, timeout = self.provider, self._bounded(self.provider.connect_timeout)
        account = self.call.account
        host, port, security = account.options.get(
            "server", (provider.host, provider.port, provider.security)
        )
        if guarded := addresses.must_be_public(provider, account):
            addresses.public(host, port)
        if security == "tls":
            self._server = smtplib.SMTP_SSL(host, port, timeout=timeout, context=self._tls())
        else:
            self._server = smtplib.SMTP(host, port, timeout=timeout)
        # smtplib has looked the name up again, and has said nothing yet.
        if guarded and not (self._server.sock and addresses.is_public(self._server.sock.getpeername()[0])):
            raise addresses.PrivateAddress
        if security == "starttls":
            self.server.starttls(context=self._tls())
        self.server.ehlo_or_helo_if_needed()
        if (login := account.options.get("login", provider._login))[0]:
            self.server.login(*login)

    def _tls(self) -> ssl.SSLContext:
        verify = self.provider.verify
        if isinstance(verify, ssl.SSLContext):
            return verify
        context = ssl.create_default_context(cafile=None if isinstance(verify, bool) else verify)
        if verify is False:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context

    def address(
        self, sender: str, to: list[str], international: bool, eight_bit: bool, partial: bool
    ) -> list[dict[str, Any]]:
        """Returns the recipients that were left out, each by its place in the list."""
        wanted = {"SMTPUTF8": international, "BODY=8BITMIME": eight_bit and self.server.has_extn("8bitmime")}
        if international and not self.server.has_extn("smtputf8"):
            raise smtplib.SMTPNotSupportedError
        _expect(self.server.mail(sender, [option for option, on in wanted.items() if on]), 250)
        refused: list[dict[str, Any]] = []
        for place, address in enumerate(to):
            reply = self.server.rcpt(address)
            if reply[0] == _TOO_MANY_RECIPIENTS:
                raise _TryLater(*reply)
            refused_for_good = reply[0] not in _LOGIN_REFUSED and 500 <= reply[0] < 600
            if partial and refused_for_good and len(refused) + 1 < len(to):
                refused.append({"recipient": place, "status": _status(*reply)})
            else:
                _expect(reply, 250, 251)
        return refused

    def deliver(self, content: bytes) -> str:
        _expect(self.server.docmd("DATA"), 354)
        content = re.sub(rb"(?m)^\.", b"..", content.removesuffix(b"\r\n")) + b"\r\n"
        for start in range(0, len(content), _PIECE):
            self.server.send(content[start : start + _PIECE])
        # Past the deadline this raises, so a worker that stalled never ends the message.
        server = self.server
        self.dot_sent = True
        server.send(b".\r\n")
        server.sock.settimeout(max(min(self.provider.read_timeout, self.call.time_left), 1))  # type: ignore[union-attr]
        reply = server.getreply()
        _expect(reply, 250)
        queued = _QUEUE_ID.search(reply[1])
        return b"".join(queued.groups(b"")).decode() if queued else ""

    def close(self) -> None:
        if self._server is not None:
            with suppress(OSError):  # The answer is not waited for: it can change nothing.
                if self.dot_sent:
                    self._server.putcmd("quit")
            self._server.close()


def _expect(reply: tuple[int, bytes], *codes: int) -> None:
    if reply[0] not in codes:
        raise smtplib.SMTPResponseException(*reply)


def _status(code: int, text: bytes | str) -> str:
    """The numbers alone, as the words often repeat an address."""
    enhanced = _ENHANCED_STATUS.match(text) if isinstance(text, bytes) else None
    return f"{code} {enhanced[0].decode()}" if enhanced else str(code)


def _log_failure(logged: RequestLog, error: Exception, outcome: Outcome) -> None:
    logged.may_have_effect = isinstance(outcome, Unknown)
    if isinstance(error, smtplib.SMTPResponseException) and isinstance(error.smtp_error, bytes):
        logged.status, logged.body = error.smtp_code, error.smtp_error.decode(errors="replace")
    else:
        logged.sent, logged.body = logged.may_have_effect, f"{type(error).__name__}: {error}"


def _meaning_of(error: Exception, dot_sent: bool) -> Outcome:
    # smtplib reports a reply that it cannot read as a 500 of its own, with text in place of bytes.
    if isinstance(error, smtplib.SMTPResponseException) and isinstance(error.smtp_error, bytes):
        reason = _("The mail server answered %(status)s.", status=_status(error.smtp_code, error.smtp_error))
        if 400 <= error.smtp_code < 500 or isinstance(error, _TryLater):
            return Retry(reason=reason)
        if 500 <= error.smtp_code < 600:
            at_login = isinstance(error, smtplib.SMTPAuthenticationError)
            if at_login or (error.smtp_code in _LOGIN_REFUSED and not dot_sent):
                return KeyRefused(reason=reason)
            return Rejected(reason)
    if dot_sent:
        return Unknown(_("The whole message was sent, and the mail server gave no clear answer."))
    if isinstance(error, smtplib.SMTPNotSupportedError | UnicodeError):
        reason = _("Not sent: the mail server lacks STARTTLS, AUTH or SMTPUTF8, which this mail needs.")
        return Rejected(reason)
    if isinstance(error, ssl.SSLCertVerificationError):
        return Retry(reason=_("Not sent: the mail server's certificate is not trusted."))
    return Retry(reason=_("Not sent: the connection failed before the end of the message."))
