import base64
from urllib.parse import parse_qsl

import pytest
import requests

from tests.providers.stand_ins import serving

oidc = pytest.importorskip("reconcile.site.accounts.oidc", reason="needs mozilla-django-oidc")

POST, BASIC = "client_secret_post", "client_secret_basic"


class Issuer:
    def __init__(self, offered, registered):
        self.offered, self.registered, self.tried = offered, registered, []

    def answer(self, path, query, headers, body):
        if not body:
            endpoints = dict.fromkeys(oidc._ENDPOINTS.values(), f"{self.url}/token")
            return 200, {
                "issuer": self.url,
                "token_endpoint_auth_methods_supported": self.offered,
                **endpoints,
            }
        given = {
            POST: dict(parse_qsl(body)).get("client_secret") == "a+b",
            BASIC: headers["Authorization"] == f"Basic {base64.b64encode(b'console:a%2Bb').decode()}",
        }
        self.tried += [method for method, right in given.items() if right]
        return (200, {"id_token": "t"}) if given.get(self.registered) else (401, {"error": "invalid_client"})


def exchange(issuer, settings):
    with serving(issuer):
        settings.OIDC_ISSUER, settings.OIDC_TIMEOUT = issuer.url, 30
        oidc._discovered.cache_clear()
        backend = oidc.Backend()
        backend.OIDC_OP_TOKEN_ENDPOINT = f"{issuer.url}/token"
        return backend.get_token({"client_id": "console", "client_secret": "a+b", "code": "c"})


@pytest.mark.parametrize(
    ("offered", "tried"), [([BASIC, POST], [POST]), ([BASIC, POST], [POST, BASIC]), ([BASIC], [BASIC])]
)
def test_the_secret_goes_as_the_client_was_registered(offered, tried, settings):
    issuer = Issuer(offered, registered=tried[-1])
    assert (exchange(issuer, settings), issuer.tried) == ({"id_token": "t"}, tried)


def test_a_secret_that_is_refused_both_ways_is_an_error(settings):
    with pytest.raises(requests.HTTPError):
        exchange(Issuer(None, registered=""), settings)
