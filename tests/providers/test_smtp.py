import shutil
import ssl
import subprocess
from email import message_from_bytes, policy
from types import SimpleNamespace

import pytest
from aiosmtpd.smtp import AuthResult
from django.core.mail import EmailMessage

from reconcile.access import roles
from reconcile.cases import teams
from reconcile.models.cases import Case
from reconcile.providers.smtp import Smtp
from reconcile.testing.proxy import TcpProxy
from tests.support import stage_of

A, B = "a@example.com", "b@example.com"


@pytest.fixture
def proxy(smtpd):
    with TcpProxy("127.0.0.1", smtpd.port) as running:
        yield running


@pytest.fixture
def smtp(proxy):
    return Smtp("smtp", host="127.0.0.1", port=proxy.port, security="none", sender="Shop <shop@example.com>")


@pytest.fixture
def send(run, smtp):
    def send(within=86_400, **fields):
        mail = {"to": A, "subject": "Hi", "text": "Hello", **fields}
        return run(smtp, lambda call: smtp.send(call, **mail), within=within)

    return send


def kinds(stage):
    return list(stage.evidence.order_by("id").values_list("kind", flat=True))


def test_a_connection_lost_after_the_final_dot_stays_unknown_with_an_owner(
    send, smtpd, proxy, django_user_model
):
    on_call = django_user_model.objects.create_user("on-call")
    roles.give(on_call, "on-call")
    teams.set_up("payments", on_call=on_call, members=[on_call])
    proxy.cut(after=b"\r\n.\r\n")
    stage = send()
    assert (stage.state, len(smtpd.mails), proxy.connections) == ("unknown", 1, 1)
    assert Case.objects.open().get(stage=stage).owner == on_call


@pytest.mark.parametrize("where", [b"ehlo", b"mail ", b"rcpt ", b"DATA\r\n", b"Subject:"])
def test_a_connection_lost_before_the_final_dot_is_sent_again(where, send, smtpd, proxy):
    proxy.cut(before=where)
    # Larger than the sockets' buffers, so that a cut in the body is noticed before its end.
    stage = send(text="A line of the mail.\n" * (600_000 if where == b"Subject:" else 1))
    assert (kinds(stage), len(smtpd.mails), proxy.cuts) == (["retry", "done"], 1, 1)


def test_a_worker_that_slept_past_its_deadline_sends_no_dot(send, smtpd, clock, monkeypatch):
    import smtplib

    plain, naps = smtplib.SMTP.send, [500]

    def sleepy(self, data):
        plain(self, data)
        if naps and b"Hello" in (data if isinstance(data, bytes) else b""):
            clock.sleep(naps.pop())

    monkeypatch.setattr(smtplib.SMTP, "send", sleepy)
    assert (kinds(send()), len(smtpd.mails)) == (["retry", "done"], 1)


@pytest.mark.parametrize("when", [A, "DATA"])
@pytest.mark.parametrize(("reply", "trail"), [("451 4.7.1", ["retry", "done"]), ("550 5.1.1", ["rejected"])])
def test_4xx_is_tried_again_and_5xx_is_a_refusal(when, reply, trail, send, smtpd):
    smtpd.replies[when] = f"{reply} <{A}> is not welcome"
    stage = send()
    assert (kinds(stage), len(smtpd.mails)) == (trail, len(trail) - 1)
    assert stage.last_error == f"The mail server answered {reply}."


@pytest.mark.parametrize("reply", ["what?", "354 More", "550 " + "x" * 9000])
def test_an_answer_to_the_dot_that_cannot_be_read_is_unknown(reply, send, smtpd):
    smtpd.replies["DATA"] = reply
    assert send().state == "unknown"


def test_one_refused_recipient_stops_the_mail_unless_it_may_go_in_part(send, smtpd):
    smtpd.replies[B] = "550 5.1.1 No"
    assert (send(to=[A, B]).state, smtpd.mails) == ("failed", [])
    smtpd.replies[B] = "550 5.1.1 No"
    result = send(to=[A, B], partial=True).result
    assert result == {
        "accepted": 1,
        "refused": [{"recipient": 1, "status": "550 5.1.1"}],
        "queue_id": "4XyZ12",
    }
    assert [mail.rcpt_tos for mail in smtpd.mails] == [[A]]
    smtpd.replies.update({A: "550 No", B: "550 No"})
    assert send(to=[A, B], partial=True).state == "failed"


@pytest.mark.parametrize("text", [".\n..\n.end\nQUIT\n", "Grüße, 世界\n"])
def test_the_text_arrives_as_written_under_our_reference(text, send, smtpd):
    stage = send(to=f"Zoë <{A}>", subject="Grüße", text=text, html="<p>Hi</p>")
    message = message_from_bytes(smtpd.mails[0].content, policy=policy.default)
    assert message.get_body(["plain"]).get_content().replace("\r\n", "\n") == text
    assert (message["Subject"], message["Message-ID"]) == ("Grüße", f"<{stage.reference}@example.com>")


def test_an_international_address_is_sent_as_utf_8(send, smtpd):
    assert send(to="zoë@example.com").state == "done"
    assert smtpd.mails[0].rcpt_tos == ["zoë@example.com"]


@pytest.mark.parametrize(
    "fields",
    [{"subject": f"Hi\r\nBcc: {B}"}, {"to": f"{A}\nBcc: {B}"}, {"to": ""}, {"to": "nobody"}, {"to": "a@"}],
)
def test_a_bad_header_or_address_is_refused_unsent(fields, send, proxy):
    assert (send(**fields).state, proxy.connections) == ("failed", 0)


def test_a_django_message_goes_to_its_hidden_recipients_without_naming_them(run, smtp, smtpd):
    mail = EmailMessage(
        "Hi", "Hello", "shop@example.com", [A], bcc=[B], headers={"Message-ID": "<x@example.com>"}
    )
    mail.attach("a.bin", b"\0\1", "application/octet-stream")
    run(smtp, lambda call: smtp.send_message(call, mail.message(), recipients=mail.recipients()))
    assert smtpd.mails[0].rcpt_tos == [A, B]
    assert B.encode() not in smtpd.mails[0].content


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    folder = tmp_path_factory.mktemp("tls")
    arguments = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key -out cert"
    names = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(["openssl", *arguments.split(), *names], cwd=folder, check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(folder / "cert", folder / "key")
    return str(folder / "cert"), context


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Requiring AUTH")
@pytest.mark.parametrize(
    ("security", "offered", "password", "trusted", "outcome"),
    [
        ("starttls", "tls_context", "right-one", True, ""),
        ("tls", "ssl_context", "right-one", True, ""),
        ("starttls", "tls_context", "right-one", False, "not trusted"),
        ("starttls", None, "right-one", True, "lacks STARTTLS"),
    ],
)
def test_mail_and_password_go_only_over_trusted_tls(
    security, offered, password, trusted, outcome, certificate, start_smtpd, run
):
    def check(server, session, envelope, mechanism, login):
        return AuthResult(success=login.password == b"right-one", handled=False)

    tls = {offered: certificate[1]} if offered else {}
    server = start_smtpd(**tls, authenticator=check, auth_required=True, auth_require_tls=False)
    login = {"username": "shop", "password": password, "verify": certificate[0] if trusted else True}
    smtp = Smtp("smtp", host="127.0.0.1", port=server.port, security=security, sender=B, attempts=1, **login)
    stage = run(smtp, lambda call: smtp.send(call, to=A, subject="Hi", text="Hello"))
    assert (stage.state, len(server.mails)) == (("failed", 0) if outcome else ("done", 1))
    assert outcome in stage.last_error


@pytest.mark.parametrize("partial", [False, True])
def test_552_for_a_recipient_is_tried_again_but_not_for_the_message(partial, send, smtpd):
    smtpd.replies[B] = "552 5.5.3 Too many recipients"
    assert kinds(send(to=[A, B], partial=partial)) == ["retry", "done"]
    assert [mail.rcpt_tos for mail in smtpd.mails] == [[A, B]]
    smtpd.replies["DATA"] = "552 5.3.4 Too big"
    assert kinds(send()) == ["rejected"]


def test_greylisting_of_two_hours_is_waited_out(send, smtpd, clock):
    greylisted = {A: "451 4.7.1 Greylisted"}
    smtpd.replies = SimpleNamespace(pop=greylisted.get)  # It answers so every time.
    stage = send(within=2 * 3600)
    assert stage.state == "ready"
    greylisted.clear()
    clock.settle(86_400)
    assert (stage_of(stage.operation).state, len(smtpd.mails)) == ("done", 1)


@pytest.mark.parametrize(
    ("reply", "queue_id"),
    [
        ("250 OK id=1tAbCd-000000012aB-3xYz", "1tAbCd-000000012aB-3xYz"),
        ("250 Ok 0100019a2b3c4d5e-11111111-2222-3333-000000", "0100019a2b3c4d5e-11111111-2222-3333-000000"),
        ("250 2.0.0 4BPJ1abc012345 Message accepted for delivery", "4BPJ1abc012345"),
        (f"250 Ok for {A}", ""),
    ],
)
def test_the_servers_own_id_is_kept(reply, queue_id, send, smtpd):
    smtpd.replies["DATA"] = reply
    assert send().result["queue_id"] == queue_id
