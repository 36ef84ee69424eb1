"""Every route and action, as each role, as another tenant, with no role and signed out.

The routes are walked once, and each test judges the answers from that one pass.
"""

import csv
import io
import re
from contextlib import contextmanager
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
from django.db import connection, transaction
from django.http.response import HttpResponseBase
from django.test import Client
from django.urls import get_resolver, reverse

from reconcile.console.lists import choosing
from reconcile.console.web.pages import FLASHES
from tests.console import routes, scene
from tests.console.world import CARD

WRITE = re.compile(r'\s*(?:INSERT(?: OR IGNORE)? INTO|UPDATE|DELETE FROM) "?(reconcile_\w+)')
_walked = SimpleNamespace()


@dataclass
class Answer:
    person: str | None
    visit: routes.Visit
    response: HttpResponseBase
    body: str
    refused: bool  # The request ended in a message that says so.
    written: set[str]

    @property
    def status(self):
        return self.response.status_code

    def __repr__(self):
        action = self.visit.data.get("do", "")
        return f"{self.person} {self.visit.method} {self.visit.name} {action}: {self.status} {self.written}"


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


def ask(person, client, visit):
    with undone() as written:
        response = visit(client)
        body = response.getvalue().decode()
    flashes = response.wsgi_request.session.get(FLASHES, []) if response.status_code == 302 else []
    return Answer(person, visit, response, body, any(tone == "bad" for tone, _ in flashes), written)


def walk_once(world, client_of, monkeypatch):
    actions, asked = set(), choosing.asked

    def noting(request, *allowed):
        actions.update((request.resolver_match.url_name, action) for action in allowed)
        return asked(request, *allowed)

    monkeypatch.setattr(choosing, "asked", noting)
    visits = routes.visits(scene.build(world))
    clients = {person: client_of(person) for person in (*world.users, None)}
    answers = [ask(person, client, visit) for person, client in clients.items() for visit in visits]

    methods = {(visit.name, visit.method) for visit in visits}
    wrong_method = [
        ask("on-call", clients["on-call"], routes.Visit(method, name, args, ()))
        for name, args in {visit.name: visit.args for visit in visits}.items()
        for method in ("get", "post")
        if (name, method) not in methods
    ]
    strict = Client(enforce_csrf_checks=True)
    strict.force_login(world.users["on-call"])
    no_token = [ask("on-call", strict, visit) for visit in visits if visit.method == "post"]
    return {"answers": answers, "actions": actions, "wrong_method": wrong_method, "no_token": no_token}


@pytest.fixture
def walk(request, db, monkeypatch):
    """The first test to ask makes the pass. It cannot be a module's fixture, because `world` is a test's."""
    if not vars(_walked):
        world, client_of = map(request.getfixturevalue, ("world", "client_of"))
        vars(_walked).update(walk_once(world, client_of, monkeypatch))
    return _walked


def _sent_to_sign_in(answer):
    return answer.status == 302 and answer.response.url.startswith(reverse("reconcile:sign-in"))


def test_every_route_and_action_works_for_those_it_is_meant_for(walk):
    def works(answer):
        is_accepted = answer.status in (200, 302) and not _sent_to_sign_in(answer) and not answer.refused
        return is_accepted and (answer.written or not answer.visit.writes)

    allowed = [answer for answer in walk.answers if answer.person in answer.visit.who]
    assert allowed and [answer for answer in allowed if not works(answer)] == []


def test_everyone_else_is_refused_and_changes_nothing(walk):
    def is_refused(answer):
        if answer.person is None:
            return _sent_to_sign_in(answer)
        if answer.person == "outsider" and answer.visit.name == "statements":
            return answer.status == 400  # The form does not offer that tenant.
        return answer.status in (403, 404)

    others = [answer for answer in walk.answers if answer.person not in answer.visit.who]
    assert others and [answer for answer in others if answer.written or not is_refused(answer)] == []


def test_no_answer_shows_another_tenants_data_or_a_masked_field(walk):
    def leaks(answer):
        private = r"top-secret|1,?250\.00" + ("" if "tenant" in answer.visit.data else r"|\bacme\b")
        finds_it = answer.person == "outsider" and answer.visit.name == "search" and answer.status != 200
        return finds_it or re.search(private, answer.body)

    strangers = [answer for answer in walk.answers if answer.person in ("outsider", "no role", None)]
    assert [answer for answer in strangers if leaks(answer)] == []
    assert [answer for answer in walk.answers if CARD in answer.body] == [
        answer
        for answer in walk.answers
        if (answer.person, answer.visit.data.get("do")) == ("on-call", "reveal")
    ]


def test_what_people_wrote_stays_text_in_pages_and_downloads(walk):
    def is_unsafe(answer):
        if answer.response.streaming:
            return any(cell.startswith("=") for row in csv.reader(io.StringIO(answer.body)) for cell in row)
        return "<i a=" in answer.body and answer.response["Content-Type"] != "application/json"

    assert [answer for answer in walk.answers if is_unsafe(answer)] == []


def test_no_template_indents_text_whose_spaces_are_shown(walk):
    indented = re.compile(r'<(?:textarea[^>]*|\w+ class="[^"]*\bprose\b[^>]*)>\n +')
    assert [answer for answer in walk.answers if indented.search(answer.body)] == []


def test_every_answer_carries_the_content_security_policy(walk):
    policies = {answer.response.headers.get("Content-Security-Policy", "") for answer in walk.answers}
    assert all("default-src 'none'" in policy for policy in policies)


def test_every_disabled_button_says_why(walk):
    def says_why(button, body):
        mark = re.search(r'aria-describedby="([^"]+)"', button)
        return mark and len(re.findall(rf'<span class="why" id="{mark[1]}">[^<]{{10,}}</span>', body)) == 1

    buttons = [
        (answer, button)
        for answer in walk.answers
        for button in re.findall(r"<button[^>]* disabled[^>]*>", answer.body)
    ]
    assert len(buttons) > 100
    assert [(answer, button) for answer, button in buttons if not says_why(button, answer.body)] == []


def test_the_walk_leaves_out_no_route_no_action_and_no_method(walk):
    visits = [answer.visit for answer in walk.answers]
    names = get_resolver().namespace_dict["reconcile"][1].reverse_dict
    declared = {name for name in names if isinstance(name, str)}
    covered = {visit.name for visit in visits} | {name for name, *_ in routes.WITHOUT_A_SESSION}
    assert declared == covered, "Add the new route to tests/console/routes.py."
    assert walk.actions == {(visit.name, visit.data["do"]) for visit in visits if "do" in visit.data}
    assert [answer for answer in walk.wrong_method if answer.status != 405] == []


def test_no_action_is_taken_without_the_forms_token(walk):
    assert [answer for answer in walk.no_token if answer.status != 403 or answer.written] == []


def test_routes_for_machines_and_for_signing_in_take_no_notice_of_a_role(world, client_of):
    for person in (*world.users, None):
        for name, args, method, status in routes.WITHOUT_A_SESSION:
            response = routes.Visit(method, name, args, ())(client_of(person))
            assert response.status_code == status, (person, name, method)
