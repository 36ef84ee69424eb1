"""With bad credentials, work waits. It is not failed."""

import pytest
from aiosmtpd.smtp import AuthResult

from reconcile.outcomes import KeyRefused
from reconcile.providers.postmark import Postmark
from reconcile.providers.s3 import S3
from reconcile.providers.smtp import Smtp
from reconcile.providers.stripe import Stripe
from reconcile.providers.twilio import Twilio
from reconcile.testing.proxy import HttpProxy
from tests.providers.stand_ins import TWILIO


@pytest.fixture
def assert_waits(run):
    def check(provider, send):
        said = []

        def noting(call):
            try:
                said.append(send(call))
            except Exception as error:
                said.append(provider.classify(error))
                raise
            return said[-1]

        stage = run(provider, noting, within=0.1)
        assert (stage.state, {type(each) for each in said}) == ("ready", {KeyRefused})

    return check


def test_stripe_refuses_the_key(assert_waits, new_account):
    with HttpProxy(new_account().url) as proxy:
        proxy.script("answer", None, status=401, body='{"error": {"code": "api_key_expired"}}')
        stripe = Stripe("stripe", api_key="sk_test_old", base_url=proxy.url)
        assert_waits(stripe, lambda call: stripe.refund(call, payment="ch_1", amount=5, currency="EUR"))


def test_postmark_refuses_the_token(assert_waits, postmark_api):
    postmark = Postmark("postmark", server_token="another-token", base_url=postmark_api.url)
    assert_waits(postmark, lambda call: postmark.send(call, to="a@example.com"))


def test_twilio_refuses_the_token(assert_waits, twilio_api):
    twilio = Twilio("sms", **{**TWILIO, "auth_token": "another-token"}, base_url=twilio_api.url)
    assert_waits(twilio, lambda call: twilio.send(call, to="+15005550006", text="Hi"))


@pytest.mark.parametrize("looks_first", [False, True])
@pytest.mark.parametrize("wrong", ["access_key", "secret_key"])
def test_s3_refuses_either_key(wrong, looks_first, assert_waits, weed):
    store = S3("files", **{**weed.bucket(), wrong: "another-key"})
    assert_waits(store, lambda call: store.upload(call, "a", b"a", replace=looks_first))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Requiring AUTH")
@pytest.mark.parametrize("username", ["shop", ""])
def test_a_mail_server_refuses_the_login_or_the_lack_of_one(username, assert_waits, start_smtpd):
    refusal = AuthResult(success=False, handled=False)
    server = start_smtpd(authenticator=lambda *_: refusal, auth_required=True, auth_require_tls=False)
    login = {"username": username, "password": "wrong-one"}
    smtp = Smtp("smtp", host="127.0.0.1", port=server.port, security="none", sender="a@example.com", **login)
    assert_waits(smtp, lambda call: smtp.send(call, to="b@example.com", subject="Hi", text="Hello"))
