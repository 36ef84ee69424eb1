import email
import email.policy

import pytest
from aiosmtpd.controller import Controller

from reconcile.testing.postgres import free_port
from tests.browser import browser  # noqa: F401
from tests.cases.conftest import approved, lost, run_out, staff  # noqa: F401
from tests.console.conftest import client_of, world  # noqa: F401


def send_mail_to(settings, port):
    if hasattr(settings, "MAILERS"):
        settings.MAILERS = {"default": {"OPTIONS": {"host": "127.0.0.1", "port": port}}}
    else:
        settings.EMAIL_BACKEND = "django.core.mail.backends.smtp.EmailBackend"
        settings.EMAIL_HOST, settings.EMAIL_PORT = "127.0.0.1", port


class Mailboxes:
    """What a real mail server does with each recipient, and what it has taken."""

    def __init__(self):
        self.refused, self.taken = set(), []

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.refused:
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.taken.append(
            (envelope.rcpt_tos, email.message_from_bytes(envelope.content, policy=email.policy.default))
        )
        return "250 OK"

    def of(self, address):
        return [letter for to, letter in self.taken if address in to]


@pytest.fixture
def smtp(settings):
    boxes = Mailboxes()
    server = Controller(boxes, hostname="127.0.0.1", port=free_port(), ready_timeout=60)
    boxes.port = server.port
    send_mail_to(settings, server.port)
    server.start()
    yield boxes
    server.stop()
