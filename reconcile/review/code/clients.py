"""What is known about each client: which calls go outside, how long they wait, and what they raise."""

import re
from dataclasses import dataclass

from reconcile.review.code.values import Library


@dataclass(frozen=True)
class Client:
    name: str
    calls: str  # A pattern for the full name of a call that goes outside.
    default_timeout: float | None  # In seconds. None is no limit.
    # The errors that leave a write in doubt, the timeout first. Each is a class and its bases.
    errors: tuple[str, ...]
    # A pattern for the end of the name of a call that has a second effect if it is repeated.
    # In practice a PATCH sets fields, so it has none.
    writes: str = "post"


_VERB = r"\.(get|post|put|patch|delete|head|options|request|stream)"
_SESSION = r"(requests(\.sessions)?\.[Ss]ession|requests_oauthlib\.OAuth\dSession)\(\)"
_STRIPE_VERBS = "create|retrieve|list|search|modify|update|delete|cancel|capture|confirm|pay|attach|detach"
_REQUESTS_ERRORS = tuple(
    f"{name} RequestException OSError IOError"
    for name in ("ReadTimeout Timeout", "ConnectionError", "HTTPError")
)
_HTTPX_ERRORS = (
    "ReadTimeout TimeoutException TransportError RequestError HTTPError",
    "ReadError NetworkError TransportError RequestError HTTPError",
    "HTTPStatusError HTTPError",
)
_SOCKET_TIMEOUT = "TimeoutError timeout OSError IOError"
_SMTP_ERRORS = ("SMTPServerDisconnected SMTPException OSError IOError", _SOCKET_TIMEOUT)

REQUESTS = Client("requests", rf"requests(\.api)?{_VERB}|{_SESSION}({_VERB}|\.send)", None, _REQUESTS_ERRORS)
HTTPX = Client("httpx", rf"httpx(\.(Async)?Client\(\))?{_VERB}", 5, _HTTPX_ERRORS)
AIOHTTP = Client(
    "aiohttp",
    rf"aiohttp(\.client)?(\.ClientSession\(\))?{_VERB}",
    300,
    (
        "TimeoutError OSError",
        "ServerDisconnectedError ServerConnectionError ClientConnectionError ClientError",
    ),
)
URLLIB = Client(
    "urllib",
    r"(six\.moves\.)?urllib\.request\.(urlopen|urlretrieve|build_opener\(\)\.open)",
    None,
    (_SOCKET_TIMEOUT, "HTTPError URLError OSError IOError"),
)
HTTP_CLIENT = Client("http.client", r"http\.client\.HTTPS?Connection\(\)\.request", None, (_SOCKET_TIMEOUT,))
SMTP = Client("smtplib", r"smtplib\.SMTP(_SSL)?\(\)\.(sendmail|send_message)", None, _SMTP_ERRORS, r"\w+")
MAIL = Client(
    "mail",
    r"django\.core\.mail\.(send_mail|send_mass_mail|mail_admins|mail_managers"
    r"|(message\.)?Email\w+\(\)\.send|get_connection\(\)\.send_messages)"
    r"|django\.contrib\.auth\.[\w.()]+\.email_user",
    None,
    tuple(f"{each} AnymailRequestsAPIError AnymailAPIError AnymailError" for each in _SMTP_ERRORS),
    r"send\w*|email_user",
)
BOTO3 = Client(
    "boto3",
    r"boto3(\.session)?(\.Session\(\))?\.(client\(\)\.(?!generate_|get_paginator|get_waiter|close)[a-z_0-9]+"
    r"|resource\(\)\.[\w().]+\)\.(put|delete|copy|upload|download|send|publish)\w*)",
    60,
    ("ReadTimeoutError HTTPClientError BotoCoreError",),
    r"send_\w+|publish\w*|invoke|start_\w+|run_\w+|put_records?|put_events",
)
STRIPE = Client(
    "Stripe",
    rf"stripe\.(StripeClient\(\)\.)?(\w+\.)+(({_STRIPE_VERBS})(_\w+)?|retrieve\(\)\.(capture|confirm|pay|refund))",
    80,
    ("APIConnectionError StripeError", "APIError StripeError"),
    # A second session, token or link is harmless.
    r"(?!\w*([Ss]essions?|[Tt]okens?|Link|_links|Key)\.)\w+(\(\))?\.(create|refund)(_async|_refund|_reversal)?",
)
TWILIO = Client(
    "Twilio",
    r"twilio\.rest\.Client\(\)\.[\w().]+\.(create|fetch|list|update|delete)",
    None,
    (*_REQUESTS_ERRORS[:2], "TwilioRestException TwilioException"),
    "create",
)
# A stage's `call.http` and an adapter's methods. The engine gives both a time limit.
OURS = Client(
    "Reconcile",
    rf"reconcile\.([\w.]*(Call|current_call)\(\)\.http{_VERB}|providers\.[\w.]+\(\)\.(send|refund|find\w*))",
    5,
    _HTTPX_ERRORS,
    "post|patch|send|refund",
)
# A session or a client whose class is not known, or is another library's. Its time limit is not known either.
SOME_HTTP = Client(
    "HTTP",
    r"(?i)(?!django\.|rest_framework\.)[\w.()]*(session|client|http)(\(\))?\.(post|put|patch)",
    None,
    (f"{_REQUESTS_ERRORS[0]} {_HTTPX_ERRORS[0]} TimeoutError", _REQUESTS_ERRORS[1]),
)
_CLIENTS = [
    (re.compile(each.calls), each)
    for each in (
        REQUESTS,
        HTTPX,
        AIOHTTP,
        URLLIB,
        HTTP_CLIENT,
        SMTP,
        MAIL,
        BOTO3,
        STRIPE,
        TWILIO,
        OURS,
        SOME_HTTP,
    )
]
SPEAK_HTTP = (REQUESTS, HTTPX, AIOHTTP, URLLIB, HTTP_CLIENT, OURS, SOME_HTTP)


@dataclass(frozen=True)
class OutsideCall:
    client: Client
    called: Library

    @property
    def name(self) -> str:
        return (
            "call.http" + self.called.name.partition("().http")[2]
            if "().http." in self.called.name
            else self.called.name
        )

    @property
    def function(self) -> str:
        return self.called.name.rpartition(".")[2]


def recognise(called: Library) -> OutsideCall | None:
    client = next((client for pattern, client in _CLIENTS if pattern.fullmatch(called.name)), None)
    return OutsideCall(client, called) if client else None
