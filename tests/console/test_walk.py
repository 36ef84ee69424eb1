"""Every route and action, as each role, as another tenant, with no role and signed out."""

import csv
import io
import re
from contextlib import contextmanager

import pytest
from django.db import connection, transaction
from django.test import Client
from django.urls import get_resolver, reverse

from reconcile.console.lists import choosing
from reconcile.console.web.pages import FLASHES
from tests.console import routes, scene
from tests.console.world import CARD

WRITE = re.compile(r'\s*(?:INSERT(?: OR IGNORE)? INTO|UPDATE|DELETE FROM) "?(reconcile_\w+)')


@pytest.fixture
def visits(world):
    return routes.visits(scene.build(world))


@contextmanager
def undone():
    """Yields the tables written to, and then puts everything back."""
    written = set()

    def watch(execute, sql, *rest):
        written.update(WRITE.findall(sql))
        return execute(sql, *rest)

    with transaction.atomic(), connection.execute_wrapper(watch):
        yield written
        transaction.set_rollback(True)
    written -= {"reconcile_allowance", "reconcile_team"}  # A page may count a request, or list a new team.


def test_every_route_and_action_is_open_to_exactly_those_it_is_meant_for(
    world, visits, client_of, monkeypatch
):
    offered, asked = set(), choosing.asked

    def noting(request, *known):
        offered.update((request.resolver_match.url_name, each) for each in known)
        return asked(request, *known)

    monkeypatch.setattr(choosing, "asked", noting)
    wrong, disabled = [], 0
    for person in (*world.users, None):
        client = client_of(person)
        for visit in visits:
            with undone() as written:
                response = visit(client)
                body = response.getvalue().decode()
                refused = any(tone == "bad" for tone, _ in client.session.get(FLASHES, []))
            disabled += sum(map(bool, _says_why(body)))
            fault = _fault(visit, person, response, body, refused, written)
            if fault:
                wrong.append(f"{person} {visit.method} {visit.name} {visit.data.get('do', '')}: {fault}")
    assert not wrong, "\n".join(wrong)
    assert disabled > 100
    assert offered == {(each.name, each.data["do"]) for each in visits if "do" in each.data}


def _says_why(body):
    for button in re.findall(r"<button[^>]* disabled[^>]*>", body):
        mark = re.search(r'aria-describedby="([^"]+)"', button)
        yield mark and len(re.findall(rf'<span class="why" id="{mark[1]}">[^<]{{10,}}</span>', body)) == 1


def _fault(visit, person, response, body, refused, written):
    status = response.status_code
    if "default-src 'none'" not in response.headers.get("Content-Security-Policy", ""):
        return "no content security policy"
    private = r"top-secret|1,?250\.00" + ("" if "tenant" in visit.data else r"|\bacme\b")
    if person in ("outsider", "no role", None) and re.search(private, body):
        return "it shows acme's data"
    if person == "outsider" and visit.name == "search" and status != 200:
        return "it finds acme's operation"
    if CARD in body:
        return "it shows a masked field"
    if response.streaming:
        if any(cell.startswith("=") for row in csv.reader(io.StringIO(body)) for cell in row):
            return "a cell is a formula"
    elif "<i a=" in body:
        return "someone's text became markup"
    if not visit.name.startswith("statement") and not all(_says_why(body)):
        return "a disabled button does not say why"
    signs_in = status == 302 and response.url.startswith(reverse("reconcile:sign-in"))
    if person in visit.who:
        if status not in (200, 302) or signs_in or refused:
            return f"refused with {status}"
        return "it did nothing" if visit.writes and not written else ""
    if written:
        return f"it wrote to {written}"
    if person is None:
        return "" if signs_in else f"{status}, and not the sign-in page"
    if person == "outsider" and visit.name == "statements":
        return "" if status == 400 else f"{status}"  # The form does not offer that tenant.
    return "" if status in (403, 404) else f"{status}, and not a refusal"


def test_the_walk_leaves_out_no_route_and_no_method(visits, client_of):
    declared = {
        name for name in get_resolver().namespace_dict["reconcile"][1].reverse_dict if isinstance(name, str)
    }
    covered = {each.name for each in visits} | {name for name, *_ in routes.WITHOUT_A_SESSION}
    assert declared == covered, "Add the new route to tests/console/routes.py."
    client, walked = client_of("on-call"), {(each.name, each.method) for each in visits}
    for visit in visits:
        other = "get" if visit.method == "post" else "post"
        if (visit.name, other) not in walked:
            assert routes.Visit(other, visit.name, visit.args, ())(client).status_code == 405, visit.name


def test_routes_for_machines_and_for_signing_in_take_no_notice_of_a_role(world, client_of):
    for person in (*world.users, None):
        for name, args, method, status in routes.WITHOUT_A_SESSION:
            response = routes.Visit(method, name, args, ())(client_of(person))
            assert response.status_code == status, (person, name, method)


def test_no_action_is_taken_without_the_forms_token(world, visits):
    client = Client(enforce_csrf_checks=True)
    client.force_login(world.users["on-call"])
    for visit in visits:
        if visit.method == "post":
            with undone() as written:
                assert visit(client).status_code == 403, visit.name
            assert not written
