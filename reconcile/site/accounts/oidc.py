"""Single sign-on through mozilla-django-oidc. It signs in users who already exist, and creates none."""

from functools import cache, partial
from typing import Any
from urllib.parse import quote_plus

import jwt
import requests
from django.core.exceptions import SuspiciousOperation
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _
from mozilla_django_oidc import auth, views

from reconcile import logs
from reconcile.access import sign_ins
from reconcile.console.web import viewer
from reconcile.site.conf import settings
from reconcile.site.errors import error_page

_ENDPOINTS = {
    "OIDC_OP_AUTHORIZATION_ENDPOINT": "authorization_endpoint",
    "OIDC_OP_TOKEN_ENDPOINT": "token_endpoint",
    "OIDC_OP_USER_ENDPOINT": "userinfo_endpoint",
    "OIDC_OP_JWKS_ENDPOINT": "jwks_uri",
}
_SECRET_METHODS = ("client_secret_post", "client_secret_basic")


def _json_at(url: str) -> Any:
    reply = requests.get(url, timeout=settings.OIDC_TIMEOUT)
    reply.raise_for_status()
    return reply.json()


@cache
def _discovered(issuer: str) -> dict[str, Any]:
    found = _json_at(f"{issuer.rstrip('/')}/.well-known/openid-configuration")
    if found["issuer"].rstrip("/") != issuer.rstrip("/"):
        raise ValueError("The discovery document is another issuer's.")
    offered = found.get("token_endpoint_auth_methods_supported") or _SECRET_METHODS
    return {
        "issuer": found["issuer"],
        "methods": [method for method in _SECRET_METHODS if method in offered] or _SECRET_METHODS,
        **{name: found[field] for name, field in _ENDPOINTS.items()},
    }


class _Discovering:
    @staticmethod
    def get_settings(name: str, *default: Any) -> Any:
        if name in _ENDPOINTS:
            return _discovered(settings.OIDC_ISSUER)[name]
        return getattr(settings, name, *default)


class Backend(_Discovering, auth.OIDCAuthenticationBackend):
    def __init__(self) -> None:
        """Django makes a backend for every permission check, so the issuer is not asked until a sign-in."""

    def authenticate(self, request: HttpRequest | None, **credentials: Any) -> Any:
        if "nonce" not in credentials:  # This is a sign-in with a password.
            return None
        super().__init__()
        return super().authenticate(request, **credentials)

    def get_token(self, payload: dict[str, Any]) -> Any:
        """Discovery tells how the issuer can take a secret, but not how this client was registered."""
        for method in _discovered(settings.OIDC_ISSUER)["methods"]:
            form, login = dict(payload), None
            if method == "client_secret_basic":  # RFC 6749 has both parts form-encoded first.
                login = (quote_plus(form.pop("client_id")), quote_plus(form.pop("client_secret")))
            reply = requests.post(
                self.OIDC_OP_TOKEN_ENDPOINT, data=form, auth=login, timeout=settings.OIDC_TIMEOUT
            )
            if reply.ok or not (reply.status_code == 401 or "invalid_client" in reply.text):
                break
        reply.raise_for_status()
        return reply.json()

    def retrieve_matching_jwk(self, token: str) -> jwt.PyJWK:
        """An issuer that has one key need not name it, which the library does not allow for."""
        if "kid" in jwt.get_unverified_header(token):
            return super().retrieve_matching_jwk(token)
        [only] = _json_at(self.OIDC_OP_JWKS_ENDPOINT)["keys"]
        return jwt.PyJWK(only)

    def verify_token(self, token: str, **options: Any) -> Any:
        """The library checks the signature and the nonce, but not who the token is from or for."""
        claims = super().verify_token(token, **options)
        audience = claims["aud"] if isinstance(claims.get("aud"), list) else [claims.get("aud")]
        issuer = _discovered(settings.OIDC_ISSUER)["issuer"]
        if claims.get("iss") != issuer or self.OIDC_RP_CLIENT_ID not in audience:
            raise SuspiciousOperation("The token is from another issuer, or for another client.")
        return claims

    def verify_claims(self, claims: dict[str, Any]) -> bool:
        verified = claims.get("email_verified", settings.OIDC_TRUST_EMAIL)
        return bool(claims.get("email")) and verified in (True, "true")

    def filter_users_by_claims(self, claims: dict[str, Any]) -> list[Any]:
        """PostgreSQL compares in upper case, where some letters of other addresses become the same."""
        found = super().filter_users_by_claims(claims).filter(is_active=True)
        return [user for user in found if user.email.lower() == claims["email"].lower()]

    def get_user(self, user_id: Any) -> Any:
        """The library's own method keeps a deactivated user signed in."""
        return auth.ModelBackend.get_user(self, user_id)


class Begin(_Discovering, views.OIDCAuthenticationRequestView):
    pass


class Callback(_Discovering, views.OIDCAuthenticationCallbackView):
    def get(self, request: HttpRequest) -> HttpResponse:
        """The library calls it a bad request when someone goes back to a sign-in that is over."""
        if "error" not in request.GET and request.GET.get("state") not in request.session.get(
            "oidc_states", ()
        ):
            return self.login_failure()
        return super().get(request)

    def login_success(self) -> HttpResponse:
        sign_ins.signed_in(self.user)
        return super().login_success()

    def login_failure(self) -> HttpResponse:
        if hasattr(self, "user"):  # The identity provider has said who they are.
            message = _("Your email address must be verified, and belong to exactly one active user here.")
        elif self.request.GET.get("error"):
            message = _("It was cancelled, or the identity provider refused it.")
        else:
            message = _("This sign-in is too old, or began in another browser. Start again.")
        return error_page(403, _("Single sign-on did not sign you in"), message)


def _answer(view: Any, request: HttpRequest) -> HttpResponse:
    with viewer.as_seen_by(request):
        try:
            return view.as_view()(request)
        except (
            requests.RequestException,
            jwt.PyJWTError,
            SuspiciousOperation,
            ValueError,
            KeyError,
        ) as error:
            logs.failure("single_sign_on_failed", error)
            message = _("The exchange with the identity provider failed. The error is in the log.")
            return error_page(502, _("Single sign-on did not sign you in"), message)


begin, callback = partial(_answer, Begin), partial(_answer, Callback)
