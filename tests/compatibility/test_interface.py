"""What a program written against the last release imports, calls and links to."""

import inspect
import pkgutil
import re
import sys

import pytest
from django.urls import resolve, reverse

from tests.compatibility.release import RECORDED
from tests.site.running import run


def recorded(name):
    return (RECORDED / name).read_text().splitlines()


def refusal(signature, thing):
    """Why a call that `signature` allowed would now fail or mean something else, or ""."""
    before = list(inspect.signature(eval(f"lambda {signature}: None")).parameters.values())
    now = inspect.signature(thing)
    by_position = [each for each in before if each.kind <= each.POSITIONAL_OR_KEYWORD]
    named = [each for each in before if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
    unnamed = [
        each.name for each in before if each.kind == each.POSITIONAL_ONLY and each.default is each.empty
    ]
    try:
        now.bind(*unnamed, **{each.name: 0 for each in named if each.default is each.empty})
        now.bind(*unnamed, **{each.name: 0 for each in named})
        bound = now.bind_partial(*(each.name for each in by_position))
    except TypeError as error:
        return str(error)
    moved = [given for name, given in bound.arguments.items() if isinstance(given, str) and given != name]
    if moved := [each.name for each in named if each.name in moved]:
        return f"{moved} changed places"
    kinds = {each.kind for each in now.parameters.values()}
    lost = [each.name for each in before if each.kind in {each.VAR_POSITIONAL, each.VAR_KEYWORD} - kinds]
    return f"{lost} is gone" if lost else ""


def test_every_public_name_is_there_and_takes_the_arguments_that_it_took():
    broken = {}
    for line in recorded("names.txt"):
        name, signature = re.fullmatch(r"([^(]+)(?:\((.*)\))?", line).groups()
        try:
            thing = pkgutil.resolve_name(name)
        except (ImportError, AttributeError) as error:
            broken[name] = str(error)
        else:
            if signature is not None and (why := refusal(signature, thing)):
                broken[name] = why
    assert broken == {}


@pytest.mark.parametrize(
    ("changed", "still_fits"),
    [
        (lambda key, input=None, more=None, *, lane=None, batch=None: None, True),
        (lambda key, input=None, **options: None, True),
        (lambda key, input=None: None, False),
        (lambda key, input, *, lane=None: None, False),
        (lambda key, *, input=None, lane=None: None, False),
        (lambda key, tenant=None, input=None, *, lane=None: None, False),
        (lambda key, input=None, *, lane=None, batch: None, False),
    ],
)
def test_a_signature_may_grow_but_not_shrink_or_shift(changed, still_fits):
    assert (refusal("key, input=..., *, lane=...", changed) == "") == still_fits


def test_every_route_keeps_its_name_and_its_address():
    for line in recorded("routes.txt"):
        name, pattern = line.split()
        arguments = dict.fromkeys(re.findall(r"{(\w+)}", pattern), "1")
        address = pattern.format(**arguments)
        assert (reverse(name, kwargs=arguments), resolve(address).view_name) == (address, name)


@pytest.mark.parametrize(
    ("arguments", "printed"),
    [
        (["-m", "reconcile.providers.matrix"], "Stripe"),
        (["-m", "reconcile.testing.sandbox", "--help"], "--data"),
        (["-c", "from reconcile.site import wsgi, settings; print(wsgi.application)"], "WSGIHandler"),
    ],
)
def test_the_modules_that_are_run_rather_than_imported_still_run(arguments, printed, tmp_path):
    done = run(tmp_path, *arguments, program=[sys.executable], RECONCILE_DATA=str(tmp_path))
    assert printed in done.stdout, done.stderr


def test_a_program_written_against_the_release_prints_what_it_printed_then(tmp_path):
    done = run(tmp_path, "-m", "tests.compatibility.program", program=[sys.executable])
    assert done.stdout.splitlines() == recorded("program.txt"), done.stderr
