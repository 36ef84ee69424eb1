"""No page of the Chinese console has English in it, except names and what people wrote."""

import re

import pytest
from django.contrib.auth.models import User

from reconcile.access import roles
from reconcile.console.web import viewer
from reconcile.core import registry
from reconcile.models.cases import Team
from tests.console import routes, scene
from tests.console.reading import text_of

WORD = re.compile(r"(?<![\w-])[A-Za-z][a-z]+(?![\w-])", re.ASCII)
PRODUCTS = "Reconcile English Excel Slack Webhook webhook csv Operation operation check"
CODES = "rate interactive bulk crash cases ms"
OF_THE_SCENE = (
    "Yy acme globex example com month to amount card currency expected found succeeded reference status"
)


def names():
    found = [PRODUCTS, CODES, OF_THE_SCENE, *registry.providers, *viewer.zone_names()]
    found += [f"{stage.operation.name} {stage.name}" for stage in registry.handlers.values()]
    found += [*Team.objects.values_list("name", flat=True), *User.objects.values_list("username", flat=True)]
    return set(WORD.findall(" ".join(found)))


@pytest.mark.long
def test_no_english_is_left(world, client_of, configure):
    configure(CONSOLE=dict.fromkeys(("SEARCH_RATE", "REPORT_RATE"), "1000/m"))
    visits, client = routes.visits(scene.build(world)), client_of("on-call")
    roles.set_preferences(world.users["on-call"], language="zh-hans")
    known, english = names(), {}
    for visit in visits:
        if visit.method == "get" and "html" in (page := visit(client))["Content-Type"]:
            page.content = re.sub(r"<(code|pre|kbd)\b.*?</\1>", "", page.text, flags=re.DOTALL)
            for word in WORD.finditer(text := text_of(page)):
                if word[0] not in known:
                    english[word[0]] = (visit.name, text[max(word.start() - 20, 0) : word.end() + 20])
    assert english == {}
