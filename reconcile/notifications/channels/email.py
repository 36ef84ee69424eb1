"""Mail through Django's backend, as text and as HTML."""

import smtplib
from contextlib import suppress
from typing import Any

import django
from django.core import mail
from django.template.loader import render_to_string
from django.utils.translation import gettext_lazy

from reconcile.core.calls import Call
from reconcile.core.reasons import _
from reconcile.models.messages import INCIDENT_NEWS, Kind
from reconcile.notifications import addresses
from reconcile.notifications.channels.base import Channel, Content
from reconcile.outcomes import Done, Outcome, Rejected, Retry

_NO_AUTO_REPLIES = {"Auto-Submitted": "auto-generated"}  # RFC 3834.


class Email(Channel):
    name, setting, label = "email", "EMAIL_TO", gettext_lazy("Mail")
    kinds = (*INCIDENT_NEWS, Kind.RESOLVED, Kind.HELD, Kind.RESUMED)

    def send(self, call: Call, destination: list[str], content: Content) -> Outcome:
        connection: Any = mail.mailers.default if django.VERSION >= (6, 1) else mail.get_connection()
        connection.timeout = call.time_left
        letter = _letter(destination, content, is_personal="to" not in call.input)
        try:
            connection.open()
        except OSError as error:
            reason = _(
                "Connecting or signing in to the server failed: %(error)s.", error=type(error).__name__
            )
            return Retry(reason=reason)
        try:
            sent = connection.send_messages([letter])
        except smtplib.SMTPRecipientsRefused as refusal:
            return _refused(min(code for code, _ in refusal.recipients.values()))
        except smtplib.SMTPResponseException as refusal:
            return _refused(refusal.smtp_code)
        except ValueError:  # Django raises it before it sends anything.
            return Rejected(_("The sender's or the recipient's address is not valid."))
        finally:
            with suppress(OSError):
                connection.close()
        return Done() if sent else Rejected(_("The mail backend did not take it."))

    def check(self, destination: Any) -> None:
        is_a_list = isinstance(destination, list | tuple) and all(isinstance(to, str) for to in destination)
        if destination and not is_a_list:
            raise ValueError("EMAIL_TO must be a list of addresses.")

    def secrets(self, destination: Any) -> list[str]:
        return []


def _letter(to: list[str], content: Content, is_personal: bool) -> mail.EmailMessage:
    quote = "\n".join(f"> {line}" for line in content.quote.splitlines())
    body = "\n\n".join(filter(None, [content.title, content.text, quote, content.link]))
    letter = mail.EmailMultiAlternatives(content.title, body, to=to, headers=_NO_AUTO_REPLIES)
    context = {
        "content": content,
        "preferences": is_personal and addresses.outside(addresses.of_preferences()),
    }
    letter.attach_alternative(render_to_string("reconcile/mail.html", context), "text/html")
    return letter


def _refused(code: int) -> Outcome:
    reason = _("The mail server answered %(status)s.", status=code)
    return Retry(reason=reason) if code < 500 else Rejected(reason)
