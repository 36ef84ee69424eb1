"""Each adapter, with no credentials but those of its tenants' accounts."""

from types import SimpleNamespace

from aiosmtpd.smtp import AuthResult

from reconcile.providers.json_api import JsonApi
from reconcile.providers.postmark import Postmark
from reconcile.providers.s3 import S3
from reconcile.providers.smtp import Smtp
from reconcile.providers.stripe import Stripe
from reconcile.providers.twilio import Twilio
from tests.providers import deliveries
from tests.providers.deliveries import HOOKS, LOGIN, SECRET, stripe_refund
from tests.providers.servers import S3_KEYS
from tests.providers.stand_ins import POSTMARK_TOKEN, TWILIO, serving


def deliver(route, delivery):
    return deliveries.deliver(SimpleNamespace(name=route), delivery)


def state_of(stage):
    stage.refresh_from_db()
    return stage.state


class PendingRefunds:
    def __init__(self):
        self.logins = []

    def answer(self, path, query, headers, body):
        self.logins.append((headers["Authorization"], headers["Stripe-Account"]))
        return 200, stripe_refund("", "re_1", "pending")


def test_stripe_takes_a_key_of_the_tenants_or_a_connected_account(run):
    own = {"own": {"api_key": "sk_test_theirs", "webhook_secret": "whsec_of_theirs"}}
    with serving(PendingRefunds()) as api:
        stripe = Stripe(
            "cards",
            api_key="sk_test_platform",
            webhook_secret=SECRET,
            base_url=api.url,
            accounts=lambda tenant: stripe.make_account(f"acct_{tenant}", **own.get(tenant, {})),
        )

        def refund(call):
            return stripe.refund(call, payment="pi_1", amount=500, currency="eur")

        keyed, connected = (run(stripe, refund, tenant=tenant, within=1) for tenant in ("own", "connected"))
    assert api.logins == [("Bearer sk_test_theirs", None), ("Bearer sk_test_platform", "acct_connected")]
    done = stripe_refund("", "re_1")
    assert deliver("cards", deliveries.from_stripe(done, account="acct_connected")) == 200
    assert (state_of(keyed), state_of(connected)) == ("accepted", "done")
    assert deliver("cards/acct_own", deliveries.from_stripe(done, "whsec_of_theirs", livemode=False)) == 200
    assert state_of(keyed) == "done"


def test_postmark_sends_from_the_tenants_server(run, postmark_api):
    server = {"server_token": POSTMARK_TOKEN, "sender": "a@example.com", "webhook_auth": LOGIN}
    mail = Postmark("post", base_url=postmark_api.url, accounts=lambda _: mail.make_account(23, **server))
    stage = run(mail, lambda call: mail.send(call, to="b@example.com", text="Hi"), tenant="a", within=1)
    [message] = postmark_api.messages
    assert (message["From"], stage.state, stage.account) == ("a@example.com", "accepted", "23")
    assert deliver("post/23", deliveries.from_postmark(stage.reference, message["MessageID"])) == 200
    assert state_of(stage) == "done"


def test_twilio_calls_back_to_the_route_of_the_subaccount(run, twilio_api):
    sid, options = TWILIO["account_sid"], {"base_url": twilio_api.url, "callback_url": f"{HOOKS}/sms"}
    sms = Twilio("sms", **options, accounts=lambda _: sms.make_account(**TWILIO, sender="+15005550001"))
    stage = run(sms, lambda call: sms.send(call, to="+15005550006", text="Hi"), tenant="a", within=1)
    form = dict(twilio_api.forms[0])
    assert (form["From"], form["StatusCallback"].partition("?")[0]) == ("+15005550001", f"{HOOKS}/sms/{sid}")
    delivery = deliveries.from_twilio(stage.reference, stage.provider_ref, url=f"{HOOKS}/sms/{sid}")
    assert (deliver(f"sms/{sid}", delivery), state_of(stage)) == (200, "done")


def test_a_json_api_may_have_an_address_for_each_tenant(run, new_account):
    theirs = new_account(deliver_after=None)
    api = JsonApi(
        "shop",
        send="/messages",
        fields={
            "id": "id",
            "reference": "ref",
            "status": "status",
            "done": ["delivered"],
            "accepted": ["accepted"],
        },
        dedupes_for=None,
        private_addresses=True,
        accounts=lambda tenant: api.make_account(tenant, base_url=theirs.url, webhook_secret=SECRET),
    )
    stage = run(api, api.send, tenant="a", within=1)
    [effect] = theirs.effects()
    event = deliveries.from_standard({"id": effect["id"], "ref": stage.reference, "status": "delivered"})
    assert (stage.state, deliver("shop/a", event), state_of(stage)) == ("accepted", 200, "done")


def test_smtp_logs_in_as_the_tenant_and_only_at_an_address_that_is_allowed(run, start_smtpd):
    logins = []

    def check(server, session, envelope, mechanism, login):
        logins.append((login.login, login.password))
        return AuthResult(success=True)

    mailbox = start_smtpd(authenticator=check, auth_require_tls=False)
    theirs = {"host": "127.0.0.1", "port": mailbox.port, "security": "none", "sender": "a@example.com"}
    theirs |= {"username": "them", "password": "their-password"}
    smtp = Smtp("smtp", accounts=lambda tenant: smtp.make_account(tenant, **theirs), backoff=600)

    def send(call):
        return smtp.send(call, to="b@example.com", subject="Hi", text="Hello")

    assert "not a public one" in run(smtp, send, tenant="a", within=1).last_error
    smtp.private_addresses = True
    assert run(smtp, send, tenant="b", within=1).state == "done"
    assert (logins, [mail.mail_from for mail in mailbox.mails]) == (
        [(b"them", b"their-password")],
        ["a@example.com"],
    )


def test_s3_stores_in_the_tenants_bucket_with_its_keys(run, weed):
    bucket = weed.bucket()["bucket"]
    keys = {"good": S3_KEYS, "bad": {**S3_KEYS, "secret_key": "not-the-secret"}}
    names = {"good": bucket, "bad": "another"}
    files = S3(
        "files",
        region="us-east-1",
        endpoint=weed.url,
        conditional_writes=True,
        backoff=600,
        accounts=lambda tenant: files.make_account(names[tenant], **keys[tenant]),
    )
    bad, good = (
        run(files, lambda call: files.upload(call, "a", b"x"), tenant=name, within=1)
        for name in ("bad", "good")
    )
    assert (bad.state, good.state, weed.keys(bucket)) == ("ready", "done", ["a"])
    assert "SignatureDoesNotMatch" in bad.last_error
