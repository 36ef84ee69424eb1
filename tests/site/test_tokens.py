import time

import pytest
from django.core.exceptions import SuspiciousOperation

ISSUER, SECRET = "https://id.example.com", "a shared secret of well over 32 bytes"


@pytest.mark.parametrize(
    "wrong", [{"iss": "https://other.example.com"}, {"aud": "other"}, {"aud": ["consoles"]}]
)
def test_a_well_signed_token_from_another_issuer_or_for_another_client_is_refused(
    wrong, settings, monkeypatch
):
    pytest.importorskip("mozilla_django_oidc", reason="needs mozilla-django-oidc")
    import jwt

    from reconcile.site.accounts import oidc

    settings.OIDC_ISSUER = ISSUER
    monkeypatch.setattr(oidc, "_discovered", lambda issuer: {"issuer": issuer})
    backend = oidc.Backend()
    vars(backend).update(OIDC_RP_SIGN_ALGO="HS256", OIDC_RP_CLIENT_ID="console", OIDC_RP_CLIENT_SECRET=SECRET)
    claims = {"iss": ISSUER, "aud": "console", "nonce": "n", "exp": time.time() + 600}
    assert backend.verify_token(jwt.encode(claims, SECRET), nonce="n") == claims
    with pytest.raises(SuspiciousOperation, match="another"):
        backend.verify_token(jwt.encode({**claims, **wrong}, SECRET), nonce="n")
