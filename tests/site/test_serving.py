"""One real `reconcile serve`, with a real identity provider on loopback."""

import itertools
import json
import re
import signal
import sys

import pytest
from django.core.management import CommandError, call_command

from tests.console.reading import field, text_of
from tests.site.running import Running, Visitor, run

PASSWORD = "a long enough phrase"
OWN_SETTINGS = """
from reconcile.site.settings import *
PASSWORD_HASHERS = ["reconcile.site.demo.hashers.QuickHasher"]
"""
_numbers = itertools.count(1)


@pytest.fixture(scope="module")
def issuer():
    mock = pytest.importorskip("oidc_provider_mock", reason="needs oidc-provider-mock")
    with pytest.MonkeyPatch.context() as patch, mock.run_server_in_thread(require_nonce=True) as server:
        patch.setenv("AUTHLIB_INSECURE_TRANSPORT", "1")
        yield f"http://localhost:{server.server_port}"


@pytest.fixture(scope="module")
def site(tmp_path_factory, database, issuer):
    folder = tmp_path_factory.mktemp("site")
    (folder / "own_settings.py").write_text(OWN_SETTINGS)
    oidc = {"OIDC_ISSUER": issuer, "OIDC_CLIENT_ID": "console", "OIDC_CLIENT_SECRET": "test-secret"}
    env = {"DJANGO_SETTINGS_MODULE": "own_settings", "RECONCILE_PROXIES": "1", **database, **oidc}
    made = run(folder, "first-user", "--password-stdin", stdin=f"{PASSWORD}\n", **env)
    assert (made.returncode, PASSWORD in made.stdout) == (0, False), made.stderr
    with Running(folder, "serve", "--port", "0", until="Serving on", **env) as running:
        yield running
        assert running.stop(signal.SIGTERM) == 0
        log = running.err.read_text()
        assert all(json.loads(line)["level"] for line in log.splitlines())
        assert log and PASSWORD not in log


@pytest.fixture(scope="module")
def admin(site):
    return Visitor(site.url).signed_in("admin", PASSWORD)


@pytest.fixture
def add_user(admin):
    """Returns the new user's name, and a function that changes them."""

    def add(**fields):
        name = f"user-{next(_numbers)}"
        form = {"username": name, "email": f"{name}@example.com", "roles": ["operator"], "active": "on"}
        form = {**form, "every_tenant": "on", **fields}
        listing = admin.submit("/accounts/users/new/", **form, new_password=PASSWORD).text
        page = re.search(rf'href="([^"]+)">{name}<', listing)[1]
        return name, lambda suffix="", **changes: admin.submit(page + suffix, **{**form, **changes})

    return add


def test_it_listens_on_loopback_and_a_second_server_on_its_port_says_so(site):
    assert site.listening_on() == {"127.0.0.1"}
    with pytest.raises(CommandError, match="already in use"):
        call_command("reconcile", "serve", "--port", site.url.rpartition(":")[2])


def test_a_visitor_signs_in_and_goes_on_only_to_a_page_of_this_site(site):
    visitor = Visitor(site.url)
    assert visitor.get("/").url.path == "/accounts/sign-in/"
    for wanted, reached in [("/accounts/users/", "/accounts/users/"), ("http://localhost:1/", "/")]:
        reply = visitor.submit("/accounts/sign-in/", username="admin", password=PASSWORD, next=wanted)
        assert str(reply.url) == site.url + reached
    assert visitor.submit("/sign-out/").url.path == "/accounts/sign-in/"
    assert visitor.get("/accounts/users/").url.path == "/accounts/sign-in/"


def test_errors_get_styled_pages(site):
    visitor = Visitor(site.url)
    replies = [
        visitor.get("/nothing"),
        visitor.post("/accounts/sign-in/"),
        visitor.get("/", headers={"Host": "x"}),
    ]
    assert [each.status_code for each in replies] == [404, 403, 400]
    assert all("console.css" in each.text and "Content-Security-Policy" in each.headers for each in replies)
    assert visitor.get("/static/reconcile/console.css").status_code == 200


def test_five_failures_lock_one_name_at_one_address_at_every_door_until_unlocked(site, admin, add_user):
    name, change = add_user()
    visitor, statuses = Visitor(site.url), []
    for attempt in range(5):
        # The proxy's own entry comes last. What the caller wrote before it must not count.
        visitor.headers.update(
            {"X-Forwarded-For": f"192.0.2.{attempt}, 192.0.2.99", "User-Agent": f"{attempt}"}
        )
        statuses.append(visitor.sign_in(name.upper() if attempt % 2 else name, "wrong").status_code)
    assert statuses == [200, 200, 200, 200, 429]
    refused = visitor.sign_in(name, PASSWORD)
    assert refused.status_code == 429 and 0 < int(refused.headers["Retry-After"]) <= 900
    assert visitor.sign_in(name, PASSWORD, "/sign-in/").url.path == "/accounts/sign-in/"
    assert visitor.get("/").url.path == "/accounts/sign-in/"

    Visitor(site.url, headers={"X-Forwarded-For": "192.0.2.100"}).signed_in(name, PASSWORD)
    assert "Locked" in admin.get("/accounts/users/", params={"q": name}).text
    change("unlock/")
    change("unlock/")  # From a page that was opened earlier.
    assert admin.get("/audit/csv/", params={"action": "unlock_user"}).text.count(f",{name},") == 1
    visitor.signed_in(name, PASSWORD)
    log = admin.get("/audit/csv/", params={"actor": name}).text
    assert re.findall(r"sign_in|locked_out", log) == ["sign_in", "sign_in", "locked_out"]


@pytest.mark.long
def test_a_lockout_says_how_long_is_left(site, database, add_user):
    name, visitor = add_user()[0], Visitor(site.url)
    assert [visitor.sign_in(name, "wrong").status_code for _ in range(5)][-1] == 429
    earlier = (
        "import django; django.setup(); from axes.models import AccessAttempt as A; import datetime as d\n"
        f"for a in A.objects.filter(username='{name}'):\n"
        "    A.objects.filter(id=a.id).update(attempt_time=a.attempt_time - d.timedelta(minutes=6))"
    )
    env = {"DJANGO_SETTINGS_MODULE": "reconcile.site.settings", **database}
    moved = run(site.out.parent, "-c", earlier, program=[sys.executable], **env)
    assert moved.returncode == 0, moved.stderr
    refused = visitor.sign_in(name, PASSWORD)
    assert re.search(r"Try again in \d minute", refused.text) and int(refused.headers["Retry-After"]) <= 540


def test_an_administrator_sets_roles_and_tenants_and_deactivating_ends_the_session(site, admin, add_user):
    name, change = add_user(every_tenant="", tenants="globex\r\n acme \r\n")
    assert re.search(
        r"Operator</td>\s*<td[^>]*>acme, globex<", admin.get("/accounts/users/", params={"q": name}).text
    )
    user = Visitor(site.url).signed_in(name, PASSWORD)
    assert user.get("/accounts/users/").status_code == 403
    assert user.submit("/accounts/users/new/", username="theirs").status_code == 403

    change(roles=["administrator"])  # Limited to tenants, they could otherwise lift their own limit.
    assert user.get("/accounts/users/").status_code == 403
    assert "/accounts/users/" not in user.get("/").text
    change(roles=["administrator"], every_tenant="on", tenants="")
    assert user.get("/accounts/users/").status_code == 200
    change(active="")
    assert user.get("/").url.path == "/accounts/sign-in/"
    change()  # Back at work, with the old session perhaps in other hands.
    assert user.get("/").url.path == "/accounts/sign-in/"
    assert "Changed tenant access" in admin.get("/audit/").text


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"username": "ADMIN"}, "Another user has this name"),
        ({"new_password": "short"}, "at least 12"),
        ({"tenants": "acme", "every_tenant": "on"}, "Leave this empty"),
        ({"tenants": "x" * 300}, "the limit is 200"),
        ({"roles": ["owner"]}, "valid choice"),
    ],
)
def test_a_bad_user_is_refused_with_the_cause_and_is_not_half_made(fields, message, admin):
    reply = admin.submit("/accounts/users/new/", **{"username": "half-made", **fields})
    assert (reply.status_code, message in reply.text) == (400, True)
    assert "half-made" not in admin.get("/accounts/users/").text


def test_an_administrator_cannot_shut_themselves_out(admin):
    for fields in ({"every_tenant": "on", "active": "on"}, {"roles": ["administrator"], "active": "on"}):
        assert "your own" in admin.submit("/accounts/users/1/", **fields).text
    assert admin.get("/accounts/users/").status_code == 200


def test_a_user_changes_their_own_password(site, add_user):
    name, new = add_user()[0], "another long phrase"
    user = Visitor(site.url).signed_in(name, PASSWORD)
    reply = user.submit("/accounts/password/", old_password=PASSWORD, new_password1=new, new_password2=new)
    assert "Your password is changed" in reply.text
    Visitor(site.url).signed_in(name, new)


def page_of(admin, name):
    return re.search(rf'href="([^"]+)">{name}<', admin.get("/accounts/users/", params={"q": name}).text)[1]


def test_a_stale_user_form_is_refused_and_comes_back_with_the_present_values(admin, add_user):
    name, change = add_user()
    opened = field(admin.get(page_of(admin, name)), "seen")
    assert "is saved" in change(seen=opened, active="", every_tenant="", tenants="acme").text
    refused = change(seen=opened, email="new@example.com")
    assert (
        refused.status_code == 400
        and "“Sees every tenant”, “Only these tenants”, “Can sign in”" in refused.text
    )
    assert field(refused, "email") == "new@example.com" and "acme</textarea>" in refused.text
    for page in (refused, admin.get(page_of(admin, name))):
        assert re.findall(r'name="(\w+)"[^>]* checked', page.text) == ["roles"]
    assert "new@example.com" not in admin.get("/accounts/users/", params={"q": name}).text


def test_an_administrator_who_sets_their_own_password_stays_signed_in(site, admin, add_user):
    name = add_user(roles=["administrator"])[0]
    user, form = Visitor(site.url).signed_in(name, PASSWORD), {"every_tenant": "on", "active": "on"}
    reply = user.submit(
        page_of(admin, name), roles=["administrator"], new_password="another long phrase", **form
    )
    assert reply.url.path == "/accounts/users/" and "Your password is changed" in reply.text


def test_a_sign_in_form_left_open_goes_on_and_an_error_page_is_in_the_visitors_language(site):
    visitor = Visitor(site.url, headers={"Accept-Language": "zh-CN"})
    old = {"csrfmiddlewaretoken": field(visitor.get("/"), "csrfmiddlewaretoken"), "next": "/teams/"}
    visitor.signed_in("admin", PASSWORD)
    assert visitor.post("/accounts/sign-in/", data={**old, "username": "admin"}).url.path == "/teams/"
    replies = [
        visitor.post("/sign-out/", data=old),
        visitor.get("/nothing"),
        visitor.get("/", headers={"Host": "x"}),
    ]
    assert [each.status_code for each in replies] == [403, 404, 400]
    assert [re.findall(r"\b[a-z]{3,}", text_of(each)) for each in replies] == [[]] * 3


def single_sign_on(site, issuer, **claims):
    visitor = Visitor(site.url)
    visitor.put(f"{issuer}/users/someone", json=claims).raise_for_status()
    at_the_issuer = visitor.get(re.search(r'href="(/accounts/oidc/[^"]*)"', visitor.get("/").text)[1])
    return visitor, visitor.post(at_the_issuer.url, data={"sub": "someone"})


def test_single_sign_on_signs_in_an_existing_user_until_they_are_deactivated(site, issuer, add_user):
    name, change = add_user()
    visitor, reply = single_sign_on(site, issuer, email=f"{name.upper()}@example.com", email_verified=True)
    assert (reply.status_code, reply.url.path, name in reply.text) == (200, "/", True)
    assert "sign_in" in visitor.get("/audit/csv/", params={"actor": name}).text
    change(active="")
    assert visitor.get("/").url.path == "/accounts/sign-in/"
    assert (
        single_sign_on(site, issuer, email=f"{name}@example.com", email_verified=True)[1].status_code == 403
    )


def test_a_failed_single_sign_on_names_its_own_cause(site, issuer):
    callback = "/accounts/oidc/callback/"
    assert "identity provider refused it" in Visitor(site.url).get(f"{callback}?error=server_error").text
    assert "began in another browser" in Visitor(site.url).get(f"{callback}?code=a&state=b").text
    visitor, reply = single_sign_on(site, issuer, email="stranger@example.com", email_verified=True)
    assert "exactly one active user" in reply.text
    assert "This sign-in is too old" in visitor.get(reply.url).text

    failed = "The exchange with the identity provider failed."
    at_the_issuer = visitor.get("/approvals/?sso").url
    refused = visitor.get(callback, params={"code": "expired", "state": at_the_issuer.params["state"]})
    assert failed in refused.text
    for_another_sign_in = visitor.get("/approvals/?sso").url.copy_set_param("nonce", "another")
    assert failed in visitor.post(for_another_sign_in, data={"sub": "someone"}).text


def test_a_mails_link_leads_through_single_sign_on_to_its_page(site, issuer, add_user):
    visitor, claims = Visitor(site.url), {"email": f"{add_user()[0]}@example.com", "email_verified": True}
    visitor.put(f"{issuer}/users/someone", json=claims).raise_for_status()
    at_the_issuer = visitor.get("/approvals/?sso").url
    assert str(at_the_issuer).startswith(issuer)
    assert visitor.post(at_the_issuer, data={"sub": "someone"}).url.path == "/approvals/"


def test_single_sign_on_refuses_an_unverified_or_unknown_address(site, issuer, admin, add_user):
    known = f"{add_user()[0]}@example.com"
    stranger = {"email": "stranger@example.com", "email_verified": True}
    lookalike = {"email": known.replace("s", "\N{LATIN SMALL LETTER LONG S}"), "email_verified": True}
    for claims in (
        {"email": known, "email_verified": False},
        {"email": known},
        lookalike,
        stranger,
        stranger,
    ):
        visitor, reply = single_sign_on(site, issuer, **claims)
        assert (reply.status_code, visitor.get("/").url.path) == (403, "/accounts/sign-in/")
    assert "stranger" not in admin.get("/accounts/users/").text
    # Five refusals at one address must not shut out the others who work there.
    assert single_sign_on(site, issuer, email=known, email_verified=True)[1].status_code == 200
