import ast
import gettext
import io
import re
import shutil
import sys
from collections import Counter, defaultdict

import pytest
from babel.messages.pofile import read_po
from django.core.files.uploadedfile import SimpleUploadedFile
from django.utils import translation

from reconcile.console.web import viewer
from reconcile.console.wording import stored, terms
from reconcile.models import Evidence
from reconcile.models.proposals import Proposal
from reconcile.models.statements import Statement
from reconcile.proposals import policy
from tests import catalogues
from tests.catalogues import ROOT, SOURCES, forms
from tests.console.conftest import client_of, world  # noqa: F401

UPDATE = "Run `python -m tests.catalogues`, translate what it lists, and run it again."
PLACEHOLDER = re.compile(r"%(?:\(\w+\))?[sdgr%]|\{\w*\}|</?\w+")
LANGUAGES = [code for code in viewer.LANGUAGES if code != "en"]
each_catalogue = pytest.mark.parametrize(("app", "code"), [(a, code) for a in SOURCES for code in LANGUAGES])


def path_of(app, code):
    return ROOT / app / "locale" / translation.to_locale(code) / "LC_MESSAGES" / "django.po"


def messages(data):
    return {(each.context, each.id): each for each in read_po(io.BytesIO(data)) if each.id}


@pytest.fixture
def tools():
    if not all(map(shutil.which, catalogues.TOOLS)):
        pytest.skip("needs gettext")


@pytest.fixture
def chinese():
    with translation.override("zh-hans"):
        yield


@pytest.fixture
def operator(world, client_of):  # noqa: F811
    """A signed-in operator who chose Chinese."""
    client = client_of("operator")
    client.post("/ops/preferences/", {"language": "zh-hans"})
    return client


@each_catalogue
def test_the_catalogue_translates_exactly_the_messages_in_the_source(tools, app, code):
    path = path_of(app, code)
    assert set(messages(path.read_bytes())) == set(messages(catalogues.extract(app))), UPDATE
    assert catalogues.untranslated(path) == [], UPDATE


@each_catalogue
def test_a_translation_has_the_placeholders_of_its_message(app, code):
    for message in messages(path_of(app, code).read_bytes()).values():
        wanted = Counter(PLACEHOLDER.findall(forms(message.id)[-1]))
        for text in forms(message.string):
            assert Counter(PLACEHOLDER.findall(text)) == wanted, message.id


@each_catalogue
def test_the_compiled_catalogue_matches_its_source(tools, app, code):
    path = path_of(app, code)
    fresh = catalogues.run("msgfmt", "--check-format", "--output-file=-", path)
    built, kept = (
        gettext.GNUTranslations(io.BytesIO(data))._catalog
        for data in (fresh, path.with_suffix(".mo").read_bytes())
    )
    assert built == kept, UPDATE


def test_no_two_states_share_a_word(chinese):
    names = [str(word) for word, _ in terms.STATES.values()]
    assert len(set(names)) == len(names) and not any(name.isascii() for name in names)


@pytest.mark.parametrize(
    ("typed", "accepted"),
    [("可能重复", True), ("“可能重复” ", True), ("may duplicate", True), ("重复", False), ("", False)],
)
def test_the_risk_is_accepted_by_typing_the_phrase_that_is_shown(chinese, typed, accepted):
    refusal = policy.why_not_acknowledged(Proposal(risk="may_duplicate"), typed)
    assert refusal == ("" if accepted else "这可能导致重复生效。请输入“可能重复”以接受此风险。")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("The request timed out.", "请求超时。"),
        ("The lookup failed: The provider answered 500.", "查询失败：服务商返回了 500。"),
        ("Not sent: the work was no longer wanted.", "未发送：已不再需要此作业。"),
        ("No file was stored. The disk is full.", "没有存储任何文件。磁盘已满。"),
        ("The provider answered 500. Ask them why.", "服务商返回了 500。Ask them why."),
        ("Statement 3, row 9 (100%s): The amount differs.", "对账单 3 第 9 行（100%s）：金额不一致。"),
        ("Our own sentence, 100% %(odd)s.", "Our own sentence, 100% %(odd)s."),
        ("Failed", "Failed"),
    ],
)
def test_a_stored_sentence_is_translated_if_it_is_known_and_is_never_changed_in_english(text, shown):
    with translation.override("zh-hans"):
        assert stored.translated(text) == shown
    with translation.override("en"):
        assert stored.translated(text) == text


def test_no_known_sentence_is_taken_for_another(chinese):
    values = defaultdict(lambda: "7")
    shown = {pattern: stored.translated(pattern % values) for pattern in (*stored.KNOWN, *stored.RETIRED)}
    assert shown == {pattern: translation.gettext(pattern) % values for pattern in shown}


def test_every_known_sentence_is_still_written_somewhere():
    written = []
    for path in (ROOT / "reconcile").rglob("*.py"):
        if path.name != "stored.py":
            nodes = ast.walk(ast.parse(path.read_text("utf-8")))
            written += [each.value for each in nodes if isinstance(getattr(each, "value", None), str)]
    source = "\n".join(written)
    pieces = {piece for each in stored.KNOWN for piece in re.split(r"%\(\w+\)s|\b(?:live|test)\b", each)}
    assert [piece for piece in pieces if piece.strip(" .():") not in source] == []


def test_a_page_is_in_chinese_for_the_user_who_chose_it(world, operator, client_of):  # noqa: F811
    world.unknown_payout()
    (record,) = world.exhausted(["r-1"])
    page = operator.get(f"/ops/operations/{record.id}/", headers={"Accept-Language": "en"}).text
    assert '<html lang="zh-hans"' in page and "尝试次数已用尽" in page
    assert "服务商返回了 429。" in page and "The provider answered" not in page
    queue = operator.get("/ops/queue/").text
    assert "结果未知" in queue and "服务商返回了 429。" in queue
    assert "The provider answered 429." in client_of("approver").get("/ops/queue/").text
    assert Evidence.objects.filter(reason="The provider answered 429.").exists()


def test_an_approver_types_the_chinese_phrase_on_the_chinese_page(world, client_of):  # noqa: F811
    proposal = world.proposed(world.unknown_payout(), acknowledgement="may duplicate")
    approver, url = client_of("approver"), f"/ops/approvals/{proposal.id}/"
    approver.post("/ops/preferences/", {"language": "zh-hans"})
    assert "请输入“可能重复”" in approver.get(url).text
    for typed, approvals in (("可能", 0), ("可能重复", 1)):
        approver.post(url, {"do": "approve", "digest": proposal.digest, "typed": typed})
        assert proposal.approvals.count() == approvals


def test_what_a_person_wrote_is_not_translated(world, chinese):  # noqa: F811
    mask = stored.Mask(world.receipt.start("r-1", {"to": "buyer@example.com"}))
    said = [Evidence(source=source, reason="The request timed out.") for source in ("person", "reply")]
    assert [stored.reason_of(line, mask) for line in said] == ["The request timed out.", "请求超时。"]


@pytest.mark.parametrize(
    ("date", "english", "shown"),
    [
        ("03/04/2026", "could be 3 April or 4 March", "可能是四月 3 日，也可能是三月 4 日"),
        ("May", "&quot;May&quot; is not a date.", "第 2 行，&quot;date&quot; 列：&quot;May&quot; 不是日期。"),
        ("2026-03-04", "Dates without a time zone were read as UTC.", "未注明时区的日期已按 UTC 读取。"),
    ],
)
def test_a_statement_read_once_is_explained_in_each_viewers_language(
    world,  # noqa: F811
    operator,
    client_of,  # noqa: F811
    date,
    english,
    shown,
):
    file = SimpleUploadedFile("a.csv", f"reference,amount,currency,date\nr-1,1.00,EUR,{date}\n".encode())
    assert shown in operator.post("/ops/statements/", {"file": file, "provider": "bank"}, follow=True).text
    assert english in client_of("approver").get(f"/ops/statements/{Statement.objects.get().id}/").text


def test_the_reader_explains_itself_without_django_settings(monkeypatch, tmp_path):
    monkeypatch.delenv("DJANGO_SETTINGS_MODULE", raising=False)
    (tmp_path / "a.csv").write_text("reference,amount,currency\nr-1,ten,EUR\n")
    script = (
        "import pathlib, sys\nfrom reconcile.statements.reading import Reader, Unreadable\n"
        "try: list(Reader(pathlib.Path(sys.argv[1])))\nexcept Unreadable as problem: print(problem)"
    )
    said = catalogues.run(sys.executable, "-c", script, tmp_path / "a.csv", cwd=ROOT, text=True)
    assert said == 'Row 2, column "amount": "ten" is not an amount.\n'


def test_the_reader_says_nothing_that_is_not_marked():
    unmarked = [
        f"{path.name}:{call.lineno}"
        for path in (ROOT / "reconcile" / "statements").rglob("*.py")
        for call in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(call, ast.Call)
        and ast.unparse(call.func).endswith(("Unreadable", "notes.add", ".problem"))
        and isinstance(call.args[0], ast.Constant | ast.JoinedStr)
    ]
    assert unmarked == [], "Wrap the message in say()."
