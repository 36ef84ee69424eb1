import ast
import copy
import gettext
import io
import os
import pickle
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from babel.messages.pofile import read_po
from django.core.files.uploadedfile import SimpleUploadedFile
from django.utils import translation

from reconcile import Reason, Rejected
from reconcile.cases import findings
from reconcile.console.web import viewer
from reconcile.console.web.links import url
from reconcile.console.wording import stored, terms
from reconcile.core import reasons, redaction
from reconcile.models import Evidence, OperationRecord, Stage
from reconcile.models.cases import Case
from reconcile.models.proposals import Proposal
from reconcile.models.statements import Statement
from reconcile.models.webhooks import WebhookEvent
from reconcile.proposals import policy
from reconcile.providers.events import Event
from reconcile.providers.http.replies import answered
from reconcile.retention import erasure
from reconcile.statements import plans
from reconcile.statements.verdicts import MatchedRow
from reconcile.webhooks import storing
from tests.console.conftest import client_of, world  # noqa: F401

ROOT = Path(__file__).parent.parent
APPS = ("reconcile", "operations")
UPDATE = "Update the catalogues as docs/contributing/languages.md says."
PLACEHOLDER = re.compile(r"%(?:\(\w+\))?[sdgr%]|\{\w*\}|</?\w+")
LANGUAGES = [code for code in viewer.LANGUAGES if code != "en"]
each_catalogue = pytest.mark.parametrize(("app", "code"), [(a, code) for a in APPS for code in LANGUAGES])


def path_of(app, code, root=ROOT):
    return root / app / "locale" / translation.to_locale(code) / "LC_MESSAGES" / "django.po"


def messages(path):
    catalogue = read_po(io.BytesIO(path.read_bytes()))
    return {(message.context, message.id): message for message in catalogue if message.id}


def forms(text):
    return [text] if isinstance(text, str) else list(text)


def python(*arguments, cwd):
    """What a process prints that has no Django settings."""
    env = {name: value for name, value in os.environ.items() if name != "DJANGO_SETTINGS_MODULE"}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=cwd, env=env, check=True, stdout=subprocess.PIPE, text=True).stdout


def lookup_failed(reason):
    return Reason("The lookup failed: %(reason)s", reason=reason)


@pytest.fixture(scope="module")
def remade(tmp_path_factory):
    """A copy of the source, after Django's own commands have updated and compiled its catalogues."""
    if not shutil.which("xgettext"):
        pytest.skip("needs gettext")
    root = tmp_path_factory.mktemp("catalogues")
    for name in (*APPS, "templates"):
        shutil.copytree(ROOT / name, root / name, ignore=shutil.ignore_patterns("__pycache__", "*.mo"))
    shutil.copy(ROOT / "locale", root, follow_symlinks=False)
    python("-m", "django", "makemessages", "--all", cwd=root)
    python("-m", "django", "compilemessages", cwd=root)
    return root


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
def test_the_catalogue_translates_exactly_the_messages_in_the_source(remade, app, code):
    kept = messages(path_of(app, code))
    assert set(kept) == set(messages(path_of(app, code, remade))), UPDATE
    assert [key for key, message in kept.items() if message.fuzzy or not all(forms(message.string))] == []


@each_catalogue
def test_a_translation_has_the_placeholders_of_its_message(app, code):
    for message in messages(path_of(app, code)).values():
        wanted = Counter(PLACEHOLDER.findall(forms(message.id)[-1]))
        for text in forms(message.string):
            assert Counter(PLACEHOLDER.findall(text)) == wanted, message.id


@each_catalogue
def test_the_compiled_catalogue_matches_its_source(remade, app, code):
    built, kept = (
        gettext.GNUTranslations(io.BytesIO(path_of(app, code, root).with_suffix(".mo").read_bytes()))._catalog
        for root in (remade, ROOT)
    )
    assert {**built, "": ""} == {**kept, "": ""}, UPDATE  # The header has a date.


def test_no_two_states_share_a_word(chinese):
    names = [str(word) for word, _ in terms.STATES.values()]
    assert len(set(names)) == len(names) and not any(name.isascii() for name in names)


@pytest.mark.parametrize(
    ("typed", "accepted"),
    [("可能重复", True), ("“可能重复” ", True), ("may duplicate", True), ("重复", False), ("", False)],
)
def test_the_risk_is_accepted_by_typing_the_phrase_that_is_shown(chinese, typed, accepted):
    refusal = policy.why_not_acknowledged(Proposal(risk="may_duplicate"), typed)
    assert str(refusal) == ("" if accepted else "这可能导致重复生效。请输入“可能重复”以接受此风险。")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("The request timed out.", "请求超时。"),
        (
            "The list has more pages. Set next_page to reach them.",
            "列表还有更多页。请设置 next_page 以读取它们。",
        ),
        (lookup_failed(answered(500)), "查询失败：服务商返回了 500。"),
        (lookup_failed("The disk is full."), "查询失败：磁盘已满。"),
        (lookup_failed("Ours, 100% %(odd)s."), "查询失败：Ours, 100% %(odd)s."),
        (answered("The disk is full."), "服务商返回了 The disk is full.。"),
        (Reason("A later release says: %(reason)s", reason=answered(500)), None),
        ("The provider answered 500.", None),
        ("Our own sentence, 100% %(odd)s.", None),
        ("Failed", None),
    ],
)
def test_a_stored_reason_is_translated_if_it_is_known_and_is_never_changed_in_english(text, shown):
    with translation.override("zh-hans"):
        assert stored.translated(*reasons.dump(text)) == (shown or text)
    with translation.override("en"):
        assert stored.translated(*reasons.dump(text)) == text


def test_a_reason_keeps_its_code_in_an_exception_a_copy_and_a_pickle():
    reason = lookup_failed("100%")
    for same in (str(ValueError(reason)), copy.deepcopy(reason), pickle.loads(pickle.dumps(reason))):
        assert (same, same.code, same.values) == ("The lookup failed: 100%", reason.code, reason.values)


def test_a_code_is_not_believed_once_its_text_has_been_replaced_or_erased(chinese):
    _text, code = reasons.dump(lookup_failed(answered(500)))
    assert [stored.translated(text, code) for text in ("Not ours.", "")] == ["Not ours.", ""]


def test_values_are_scrubbed_and_capped_with_the_text_and_are_stored_nowhere_else(chinese, monkeypatch):
    monkeypatch.setattr(redaction, "_secrets", ["sk_secret", "failed: pw"])
    text, code = reasons.dump(lookup_failed("sk_secret\0" + "z" * 600))
    assert len(text) == 500 and "zz" not in str(code) and "secret" not in str(code)
    assert stored.translated(text, code) == "查询失败：[hidden]\ufffd" + "z" * 472
    assert reasons.dump(lookup_failed("pw")) == ("The lookup [hidden]", None)


def test_a_webhooks_reason_keeps_its_code_and_is_sealed_while_it_waits(world, chinese, monkeypatch):  # noqa: F811
    monkeypatch.setattr(redaction, "_secrets", ["sk_secret"])
    storing.store("bank", [Event("e-1", "failed", Rejected(answered("sk_secret")), "r-1")])
    event = WebhookEvent.objects.get()
    assert "sk_secret" not in str(event.outcome)
    assert (
        stored.translated(storing.outcome_of(event).reason) == f"服务商返回了 {redaction.seal('sk_secret')}。"
    )


def test_masked_input_is_hidden_in_a_value_and_across_its_edge(world, chinese):  # noqa: F811
    mask = stored.Mask(OperationRecord(name="payout", version=1, input={"card": ["4242", "answered 5"]}))
    assert stored.translated(*reasons.dump(answered(4242)), mask) == "服务商返回了 ••••••。"
    assert stored.translated(*reasons.dump(answered(500)), mask) == "The provider ••••••00."


def test_work_that_goes_well_stores_no_code(world):  # noqa: F811
    world.receipt.run("r-1", {"to": "buyer@example.com"})
    assert set(Stage.objects.values_list("state", flat=True)) == {"done"}
    assert not Stage.objects.filter(last_error_code__isnull=False).exists()
    assert Evidence.objects.exists() and not Evidence.objects.filter(reason_code__isnull=False).exists()


def test_erasure_takes_the_codes_with_the_text(world):  # noqa: F811
    (record,) = world.exhausted(["r-1"])
    findings.open_many([findings.Finding("k", "differs", answered(500), operation_id=record.id)])
    columns = {Stage: "last_error_code", Evidence: "reason_code", Case: "summary_code"}
    coded = [model.objects.filter(**{f"{column}__isnull": False}) for model, column in columns.items()]
    assert all(rows.exists() for rows in coded)
    erasure.erase(OperationRecord.objects.all(), [record.id])
    assert not any(rows.exists() for rows in coded)


def test_a_stage_that_the_last_release_wrote_to_shows_what_that_release_said(world, operator):  # noqa: F811
    (record,) = world.exhausted(["r-1"])
    for text, shown in (("Stripe answered 402.",) * 2, ("The request timed out.", "请求超时。")):
        record.stages.update(last_error=text)
        assert shown in operator.get(f"/ops/operations/{record.id}/").text


def test_a_statements_finding_is_worded_when_it_is_shown(world, operator):  # noqa: F811
    row = MatchedRow(row=9, reference="100%s", verdict="unrecorded")
    plans.apply(Statement(id=3, provider="bank"), [row])
    case = Case.objects.get()
    assert case.summary == "Statement 3, row 9 (100%s): No stage that was searched has this reference or id."
    assert "对账单 3 第 9 行（100%s）：查找范围内没有" in operator.get(url("case", case.id)).text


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


def test_the_reader_explains_itself_without_django_settings(tmp_path):
    (tmp_path / "a.csv").write_text("reference,amount,currency\nr-1,ten,EUR\n")
    script = (
        "import pathlib, sys\nfrom reconcile.tabular import Reader, Unreadable\n"
        "try: list(Reader(pathlib.Path(sys.argv[1])))\nexcept Unreadable as problem: print(problem)"
    )
    said = python("-c", script, tmp_path / "a.csv", cwd=ROOT)
    assert said == 'Row 2, column "amount": "ten" is not an amount.\n'


def test_the_reader_says_nothing_that_is_not_marked():
    unmarked = [
        f"{path.name}:{call.lineno}"
        for package in ("statements", "tabular")
        for path in (ROOT / "reconcile" / package).rglob("*.py")
        for call in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(call, ast.Call)
        and ast.unparse(call.func).endswith(("Unreadable", "notes.add", "about_row", ".problem"))
        and isinstance(call.args[0], ast.Constant | ast.JoinedStr)
    ]
    assert unmarked == [], "Wrap the message in _()."
