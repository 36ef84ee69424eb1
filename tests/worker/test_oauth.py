"""Fetching a token is no write, whether the stage does it or its `auth`."""

import httpx
import pytest
from httpx_auth import OAuth2, OAuth2ClientCredentials

from reconcile import Done, Provider, Rejected, Retry, Unknown
from reconcile.core.redaction import scrub
from reconcile.outcomes import KeyRefused
from reconcile.providers.direct import asking
from reconcile.providers.http import network
from reconcile.providers.oauth import ClientCredentials
from tests.manual import examples
from tests.worker.far import SECRET, declared, step

pytestmark = pytest.mark.usefixtures("clock")


def pay(call):
    return Done(provider_ref=call.http.post("/pay", json={}).json()["id"])


@pytest.fixture
def behind_oauth(far):
    far.tokens = set()
    with httpx.Client(verify=network.tls_context(True), trust_env=False) as client:

        def make(kind=ClientCredentials, url=far.url, secret=SECRET, send=pay):
            auth = kind(f"{url}/token", "shop", secret, client=client)
            return declared(send, far.url, auth=auth, dedupes_for=3600)

        yield make
    OAuth2.token_cache.clear()


either_auth = pytest.mark.parametrize("kind", [OAuth2ClientCredentials, ClientCredentials])


@either_auth
@pytest.mark.parametrize(("expires_in", "tokens"), [(3600, 1), (1, 2)])
def test_a_token_is_kept_until_it_expires_and_its_request_is_no_write(
    kind, expires_in, tokens, behind_oauth, far
):
    operation, far.expires_in = behind_oauth(kind), expires_in
    for key in "ab":
        outcome, result = step(operation, key)
        assert (outcome.kind, result.several_writes, result.several_tries) == ("done", False, False)
        assert far.heard[-1].key == result.claimed.call.reference
    assert [heard.key for heard in far.heard if heard.path == "/token"] == [None] * tokens


@either_auth
@pytest.mark.parametrize(("fault", "meaning"), [("secret", KeyRefused), ("500", Retry), ("down", Retry)])
def test_a_failed_request_for_a_token_means_that_nothing_was_sent(kind, fault, meaning, behind_oauth, far):
    far.token_status = 500
    secret = "a-wrong-secret" if fault == "secret" else SECRET
    outcome, _ = step(behind_oauth(kind, far.nowhere if fault == "down" else far.url, secret))
    assert (type(outcome), "/pay" in far.paths(), scrub(secret)) == (meaning, False, "[hidden]")


@pytest.mark.parametrize(("second", "meaning"), [("200", Done), ("422", Rejected), ("drop", Unknown)])
def test_after_a_401_the_second_try_decides(second, meaning, behind_oauth, far):
    operation = behind_oauth()
    step(operation, "first")
    far.tokens, far.heard, far.script = set(), [], [second]
    outcome, result = step(operation)
    assert (type(outcome), result.key_refused, result.several_writes) == (meaning, False, False)
    reference = result.claimed.call.reference
    assert [heard[1:] for heard in far.heard] == [("/pay", reference), ("/token", None), ("/pay", reference)]


def test_a_second_401_waits_for_the_credentials(behind_oauth, far):
    far.honours_tokens = False
    assert (type(step(behind_oauth())[0]), far.paths().count("/pay")) == (KeyRefused, 2)


def test_a_token_that_fails_after_a_write_leaves_that_write_in_doubt(behind_oauth, far):
    def twice(call):
        pay(call)
        far.token_status = 500
        pay(call)

    far.expires_in = 1
    assert (step(behind_oauth(send=twice))[0].kind, far.paths().count("/pay")) == ("unknown", 1)


def test_the_manuals_example_declares_a_provider():
    exec(examples("clients.md")[1], names := {"Provider": Provider})
    assert names["bank"].auth.data == {"grant_type": "client_credentials", "scope": "payouts"}


@pytest.mark.parametrize(
    ("script", "meaning"),
    [
        ("200 200", Done),
        ("200 422", Rejected),
        ("200 429", Retry),
        ("200 drop", Unknown),
        ("500", Retry),
        ("drop", Retry),
        ("400", KeyRefused),
    ],
)
def test_a_request_with_no_effect_is_no_write(script, meaning, far):
    def send(call):
        call.http.post("/login", data={"grant_type": "client_credentials"}, effect=False)
        return pay(call)

    far.script = script.split()
    outcome, result = step(declared(send, far.url, dedupes_for=60))
    assert (type(outcome), result.several_writes) == (meaning, False)
    assert [heard.key for heard in far.heard] == [None, result.claimed.call.reference][: len(script.split())]


def test_every_way_of_asking_takes_effect_and_may_search_outside_a_stage(far):
    with asking(Provider("far", far.url, dedupes_for=60)) as call:
        call.http.request("POST", "/a", effect=False)
        call.http.send(call.http.build_request("POST", "/b", effect=False))
        with call.http.stream("POST", "/c", effect=False):
            pass
        with pytest.raises(TypeError, match="effect is True or False"):
            call.http.post("/d", effect="no")
    assert far.paths() == ["/a", "/b", "/c"]


def test_a_get_may_be_declared_a_write(far):
    operation = declared(lambda call: (call.http.get("/sms", effect=True), call.http.get("/429")), far.url)
    assert step(operation)[0].kind == "unknown"
