"""Each test puts the work in a state that once made a page say something false."""

from datetime import timedelta

import pytest
from django.contrib.auth.models import User
from django.core.management import call_command

from reconcile import Accepted, Done, Operation, Provider, Rejected
from reconcile.access import roles
from reconcile.cases import controls, findings, teams
from reconcile.core.states import Source
from reconcile.engine import claims, evidence
from reconcile.models import OperationRecord
from reconcile.models.cases import Incident
from reconcile.proposals import abandoning, approvals, closing, proposing
from reconcile.restores import detection, recovery
from reconcile.watching import review
from tests.console.reading import csv_at, text_at, text_of, told
from tests.console.world import _find, _send
from tests.flows.conftest import MONEY, ORDER, Shop
from tests.watching.conftest import fake  # noqa: F401


@pytest.fixture
def client(client_of):
    return client_of("operator")


def page_of(client, record):
    return text_at(client, f"operations/{record.id}/")


def test_a_person_is_needed_for_paused_work_and_for_a_finding(world, client):
    done = world.receipt.start("done", {"to": "x"}, "acme")
    world.settle()
    findings.open_many([findings.Finding("d-1", "disputed", "Disputed.", "acme", operation_id=done.id)])
    assert "Next: Disputed by the payer" in page_of(client, done)

    controls.pause(world.users["operator"], "provider", "mailer")
    held = world.receipt.start("held", {"to": "x"}, "acme")
    assert "It is held up It is paused" in page_of(client, held)
    message = told(client, f"operations/{done.id}/", do="look-up", stage=done.stages.get().id)
    assert (
        message
        == "The lookup is asked for. Its stage says when it is due, and the timeline gives the answer."
    )


def test_a_stage_does_not_wait_for_a_worker_while_its_provider_asks_for_time(world, client):
    world.mailer.script("rate_limit", retry_after="600")
    world.receipt.start("first", {"to": "x"}, "acme")
    world.settle()
    second = world.receipt.start("second", {"to": "x"}, "acme")
    assert "The provider asked us to wait. That ends in" in page_of(client, second)


def test_no_worker_is_said_to_be_calling_once_its_lease_has_run_out(world, client):
    record = world.receipt.start("lost", {"to": "x"}, "acme")
    assert claims.claim_stage(record.stages.get().id)
    assert "A worker is making the call" in page_of(client, record)
    world.clock.sleep(3600)
    page = page_of(client, record)
    assert "A worker is making the call" not in page and "A call is under way" not in page
    assert "notify Unknown mailer" in page
    assert "Its result was due" in page and "notify has an unknown outcome." in page


def test_a_proposal_speaks_only_for_its_own_stages_and_shows_to_a_limited_user(world, client, client_of):
    [ours, _other], [theirs] = world.exhausted(["a", "b"]), world.exhausted(["g"], "globex")
    proposal, incident = world.proposed(ours, theirs), f"incidents/{world.case_of(ours).incident_id}/"
    assert "Cases that need a person and are in no proposal: 1." in text_at(client, incident)
    for path in (f"operations/{theirs.id}/", incident):
        page = text_at(client_of("outsider"), path)
        assert "Waiting for approval It reaches other tenants" in page and "Next:" not in page

    approvals.approve(world.users["approver"], proposal)
    assert "1 case needs a person" in text_at(client, "")


def test_no_redo_is_promised_where_it_may_duplicate(world, client):
    record = world.wrong_charge()
    page = text_at(client, f"incidents/{world.case_of(record).incident_id}/")
    assert "Next step Compare what was expected" in page
    preview = text_at(client, f"approvals/new/?stage={record.stages.get().id}&only=safe")
    assert "None of these can be redone safely" in preview


def test_doubt_that_has_no_case_or_lookup_is_not_denied(world, client):
    record = world.unknown_payout()
    message = told(client, f"operations/{record.id}/", do="cancel", reason="No.")
    assert message.endswith("Cancelling reverses nothing, and what is in doubt stays in doubt.")
    closing.close_cases(world.users["operator"], world.case_of(record), "Left.")
    assert "Money in doubt in open cases None." in text_at(client, "")


def test_the_fallback_does_not_deny_that_someone_was_on_call(world, client):
    teams.set_up("payments", on_call=world.users["outsider"])
    assert "The fallback: nobody on call could take it." in page_of(client, world.unknown_payout())


def test_a_proposal_for_another_group_does_not_wait_for_me(world, client_of, configure):
    configure(APPROVALS={"RULES": [{"approvers": 1, "group": "finance"}]})
    world.proposed(*world.exhausted(["a"]))
    assert "Nothing is waiting for you" in text_at(client_of("approver"), "approvals/")
    insider = roles.give(User.objects.create_user("insider"), "approver")
    insider.groups.create(name="finance")
    assert approvals.inbox(insider).count() == 1


def test_the_form_that_corrects_input_has_no_stray_markup(world, client):
    record = world.order.start("k", {"to": "x"}, "acme")
    assert client.get(f"/ops/operations/{record.id}/amend/").text.count('name="seen"') == 1


@pytest.fixture
def family(world, new_account):
    """An order with two boxes of one parcel each. One parcel is refused, and the other is posted."""
    shop, parcel, box, order = Shop(new_account()), Operation("parcel"), Operation("box"), Operation("basket")
    shop.add(parcel, "post", undo=True, **MONEY)
    box.children(parcel, name="parcels")(lambda call: [{"key": call.key, "input": ORDER}])
    order.children(box, name="boxes")(lambda call: [{"key": key} for key in "ab"])
    shop.fault("reject", "post")
    record = order.start("k", {}, "acme")
    world.settle()
    assert shop.ledger() == ["post"]
    return record, shop


def test_a_parent_tells_of_all_its_descendants(family, client):
    record, _shop = family
    assert "A child needs a person: Refused or failed." in page_of(client, record)
    for query in ("operation=basket", "view=pending", "tenant=acme"):
        preview = text_at(client, f"operations/cancel/?{query}")
        assert "1 × parcel / post Money not moved €10.00 EUR Done 1 stage." in preview


def test_abandoning_is_not_shown_as_stopping_or_undoing_what_it_has_not(world, family, client, client_of):
    (record, shop), operator = family, world.users["operator"]
    path = f"approvals/{abandoning.propose(operator, record).id}/"
    assert "€20.00 EUR This is the most that may be moved back." in text_at(client, path)
    assert told(client_of("approver"), path, do="reject") == "Rejected. It will not be carried out."
    path = f"approvals/{abandoning.propose(operator, record).id}/"
    assert told(client, path, do="revoke") == "It will not be carried out."

    shop.fault("reject", "undo_post")
    proposal = approvals.approve(world.users["approver"], abandoning.propose(operator, record))
    world.settle()
    assert shop.ledger() == ["post"]
    assert "It is abandoned, but not everything is undone." in text_at(client, f"approvals/{proposal.id}/")
    assert "cancelled already" not in page_of(client, record)


def test_the_timeline_does_not_give_a_later_reason_as_the_first(world, client):
    record = world.half_done_report()
    controls.cancel(world.users["operator"], record)
    assert "A case was opened. Its latest reason: Left half done." in page_of(client, record)


def test_forms_do_not_promise_an_approval_or_an_undo_that_will_not_come(world, client, configure):
    configure(ENVIRONMENT="development")
    path = f"operations/{world.order.start('k', {'to': 'x'}, 'acme').id}/"
    assert "Elsewhere, submitting is enough." in text_at(client, f"{path}amend/")
    page = text_at(client, f"{path}abandon/")
    assert "Elsewhere it is abandoned at once." in page and "Nothing has to be undone so far." in page
    assert told(client, f"{path}abandon/", reason="No.") == "Submitted. It needed no approval here."
    assert "Went ahead – – operator" in text_at(client, "approvals/?view=ended")


@pytest.fixture
def staff():
    """`fake` asks for it. The world has its own people."""


def test_cancelling_a_job_denies_neither_its_effects_nor_its_queue(world, client, fake):  # noqa: F811
    fake.run(lambda: 1 / 0, key="job")
    while review.sweep():
        pass
    record = OperationRecord.objects.get(key="job")
    assert "Will not be sent None. May have happened 1 stage." in text_at(client, "operations/cancel/")
    assert "Nothing more is sent" not in page_of(client, record)
    assert "may still run the job" in told(client, f"operations/{record.id}/", do="cancel", reason="No.")
    assert "no effect of it stands" not in page_of(client, record)


def test_no_reply_is_quoted_where_none_came(world, client):
    assert "The attempt gave no definite answer." in page_of(client, world.unknown_payout())
    assert "The reply showed that this call did nothing." in page_of(client, *world.exhausted(["a"]))


def test_three_effects_are_not_called_two(world, client):
    record = world.receipt.run("k", {"to": "x"}, "acme")
    for provider_ref in ("second", "third"):
        evidence.take(
            evidence.Report(record.stages.get().id, Done(provider_ref=provider_ref), Source.WEBHOOK)
        )
    assert "Its latest reason: Happened more than once." in page_of(client, record)


def test_a_restored_database_does_not_vouch_that_nothing_was_sent(world, client, request):
    record = world.receipt.start("k", {"to": "x"}, "acme")
    later = world.order.start("later", {"to": "x"}, "acme", run_at=world.now() + timedelta(days=1))
    call_command("reconcile", "restore", "declare")
    request.addfinalizer(detection.forget)
    assert "nothing is in doubt" in page_of(client, later)
    page = page_of(client, record)
    assert "nothing is in doubt" not in page and "until someone resumes it" not in page
    assert "notify has an unknown outcome." in page and "It may have been sent after the backup" in page
    assert "May have happened 1 stage." in text_at(client, "operations/cancel/?operation=receipt")


@pytest.mark.parametrize(
    ("path", "truth"),
    [
        ("operations/", "ship : Unknown"),
        ("operations/cancel/", "ship : Unknown"),
        ("operations/cancel/", "Will not be sent None."),
        ("operations/{failed}/", "It did not happen. That is as of the backup."),
        ("operations/{record}/", "ship Unknown mailer"),
        ("operations/{record}/amend/", "ship Unknown It may have been sent after the backup"),
        ("operations/{record}/abandon/", "ship may have happened, and has an undo."),
        ("approvals/{proposal}/", "That is as of the backup."),
    ],
)
def test_no_page_takes_a_backup_for_the_present(world, client, request, path, truth):
    failed, proposed = world.exhausted(["a", "b"])
    proposal = world.proposed(proposed)
    record = world.order.start("k", {"to": "x"}, "acme")
    path = path.format(record=record.id, failed=failed.id, proposal=proposal.id)
    assert truth not in text_at(client, path)
    call_command("reconcile", "restore", "declare")
    request.addfinalizer(detection.forget)
    assert truth in text_at(client, path)


def test_no_first_attempt_is_promised_just_after_a_restore(world, client, request):
    backup_at = world.now()
    call_command("reconcile", "restore", "declare")
    request.addfinalizer(detection.forget)
    world.clock.sleep(900)
    recovery.confirm_restore("operator", backup_at)
    record = world.order.start("k", {"to": "x"}, "acme")
    page = page_of(client, record)
    world.settle()
    assert not world.mailer.effects() and world.case_of(record)
    assert "The first attempt" not in page and "It is sent only if that is safe." in page


def test_lost_replies_are_not_called_failures_and_a_probe_is_an_attempt(world, client):
    world.bank.script("drop_reply", times=None)
    operation, provider = Operation("ping"), Provider("far", world.bank.url, dedupes_for=None, trip_after=3)
    operation.stage(
        lambda call: call.http.post("/messages", json={"ref": call.reference}), name="send", provider=provider
    )
    for key in "ab":
        operation.run(key)
    assert len(world.bank.effects()) == 2
    assert "Calls with an error or in doubt, and no good send since: at least 2." in text_at(
        client, "providers/"
    )

    operation.run("c")
    held = operation.start("d")
    assert "and may be tried as a probe." in page_of(client, held)
    assert "work waits, except for probes." in text_at(client, "providers/")
    world.clock.sleep(3600)
    world.settle()
    assert [send.free for send in held.stages.get().facts.sends] == [False]


def test_an_outage_promises_no_probe_that_will_not_come(world, client):
    world.bank.script("fail", status=503, times=None)
    operation, provider = Operation("ping"), Provider("far", world.bank.url, dedupes_for=None, trip_after=1)
    operation.stage(lambda call: call.http.post("/messages", json={}), name="send", provider=provider)
    operation.start("k")
    world.settle()
    world.clock.sleep(3600)
    assert "Earliest probe: as soon as a call can be made." in text_at(client, "")
    path = f"incidents/{Incident.objects.get(provider='far').id}/"
    assert "It starts again by itself" in text_at(client, path)
    controls.pause(world.users["operator"], "provider", "far")
    assert "It starts again by itself" not in text_at(client, path)


@pytest.mark.parametrize("ending", ["cancelled", "abandoned"])
def test_a_ruling_on_unwanted_work_says_what_follows(world, client, ending):
    world.mailer.script("drop_reply")
    record, operator = world.order.run("k", {"to": "x"}, "acme"), world.users["operator"]
    if ending == "cancelled":
        controls.cancel(operator, record)
    else:
        approvals.approve(world.users["approver"], abandoning.propose(operator, record))
    world.settle()
    proposal = proposing.propose(
        operator, record.stages.filter(name="ship"), "record", {"outcome": "done"}, "Seen."
    )
    page = text_at(client, f"approvals/{proposal.id}/")
    approvals.approve(world.users["approver"], proposal)
    world.settle()
    assert ("Nothing is sent for it" in page) == (len(world.mailer.effects()) == 1) == (ending == "cancelled")


@pytest.mark.long
def test_an_incident_is_not_named_for_its_first_case_alone(world, client):
    [first] = world.exhausted(["a"])
    paths = ("incidents/", f"incidents/{world.case_of(first).incident_id}/")
    assert all("Out of attempts: mailer" in text_at(client, path) for path in paths)
    second = world.receipt.adopt("never-sent", {"to": "x"}, {"notify": "never-sent"}, "acme")
    world.settle()
    assert all("Several reasons: mailer" in text_at(client, path) for path in paths)
    closing.close_cases(world.users["operator"], world.case_of(first), "Left.")
    assert all("Did not happen: mailer" in text_at(client, path) for path in paths)
    closing.close_cases(world.users["operator"], world.case_of(second), "Left.")
    assert "Several reasons: mailer" in text_at(client, "incidents/?view=resolved")


@pytest.mark.long
def test_the_next_redo_is_safe_only_as_of_the_backup(world, client, request):
    [record] = world.exhausted(["a"])
    truth = "could have had an effect. That is as of the backup."
    assert truth not in page_of(client, record)
    call_command("reconcile", "restore", "declare")
    request.addfinalizer(detection.forget)
    assert truth in page_of(client, record)


@pytest.mark.long
def test_abandoning_after_a_restore_doubts_the_childrens_stages(world, client, request):
    basket = Operation("basket")
    basket.children(world.order, name="orders")(lambda call: [{"key": key, "input": {}} for key in "ab"])
    controls.pause(world.users["operator"], "provider", "mailer")
    path = f"operations/{basket.start('k', {}, 'acme').id}/abandon/"
    world.settle()
    controls.resume(world.users["operator"], "provider", "mailer")
    assert "2 × order / ship will be stopped." in text_at(client, path)
    call_command("reconcile", "restore", "declare")
    request.addfinalizer(detection.forget)
    page = text_at(client, path)
    assert "2 × order / ship may have happened" in page and "will be stopped" not in page


@pytest.mark.long
def test_a_limited_user_is_not_promised_the_whole_incident(world, client_of):
    [ours], _theirs = world.exhausted(["a"]), world.exhausted(["g"], "globex")
    path, promise = f"incidents/{world.case_of(ours).incident_id}/", "and those that join it later"
    assert promise in text_at(client_of("on-call"), path)
    page = text_at(client_of("outsider"), path)
    assert "Assign the incident" in page and promise not in page


@pytest.mark.long
def test_work_abandoned_since_the_preview_is_not_called_finished_or_cancelled(world, client):
    record = world.order.run("k", {"to": "x"}, "acme")
    approvals.approve(world.users["approver"], abandoning.propose(world.users["operator"], record))
    message = told(client, "operations/cancel/", do="cancel", operation=record.id, reason="No.")
    assert message == "Operations cancelled: 0. Left as they were, because it did not apply to them: 1."
    world.settle()
    assert len(world.mailer.effects()) == 2  # Its undo was still to be sent.


def hear(record, outcome):
    evidence.take(evidence.Report(record.stages.order_by("position").last().id, outcome, Source.WEBHOOK))


def test_a_redo_whose_reply_was_lost_is_not_called_failed(world, client):
    record = world.unknown_payout()
    proposal = world.proposed(record)
    approvals.approve(world.users["approver"], proposal, "", "may duplicate")
    world.bank.script("drop_reply")
    world.settle()
    hear(record, Done())
    page = text_at(client, f"approvals/{proposal.id}/?status=failed")
    assert len(world.bank.effects()) == 2
    assert "Failed" not in page and "needs a person again" not in page
    assert "Went wrong It was attempted, and needed a person again: Outcome unknown." in page


@pytest.mark.long
def test_what_was_only_accepted_is_not_said_to_have_happened(world, client):
    [record] = world.exhausted(["a"])
    proposal = world.proposed(record)
    hear(record, Accepted(provider_ref="queued-1"))
    page = text_at(client, f"approvals/{proposal.id}/")
    assert "went from failed to accepted" in page and "It turned out to be done or accepted already" in page


@pytest.mark.long
def test_a_dismissed_draft_asks_nobody_to_submit_it(world, client):
    path = f"approvals/{world.half_done_report().proposals.get().id}/"
    assert "Nothing happens unless a person submits it." in text_at(client, path)
    told(client, path, do="revoke")
    assert "A draft that was never submitted." in text_at(client, path)


@pytest.mark.long
def test_a_closed_case_gives_its_stages_present_state(world, client):
    record = world.unknown_payout()
    closing.close_cases(world.users["operator"], world.case_of(record), "Left.")
    hear(record, Done())
    assert "P-7 pay Done" in text_at(client, "queue/?view=closed")
    assert "P-7,pay,done," in csv_at(client, "queue/csv/?view=closed")


@pytest.mark.long
@pytest.mark.parametrize("news", [Done(amount=7), Done(provider_ref="second")], ids=["mismatch", "duplicate"])
def test_no_undo_is_promised_for_a_wrong_or_second_effect(world, client, news):
    def send(call):
        return Done(provider_ref=call.http.post("/messages", json={"ref": call.reference}).json()["id"])

    operation, provider = Operation("buy"), Provider("till", world.bank.url, dedupes_for=None)
    operation.stage(send, name="pay", provider=provider, amount="amount", currency="currency").undo(send)
    record = operation.run("k", {"amount": 5, "currency": "USD"}, "acme")
    hear(record, news)
    page = text_at(client, f"operations/{record.id}/abandon/")
    approvals.approve(world.users["approver"], abandoning.propose(world.users["operator"], record))
    world.settle()
    assert len(world.bank.effects()) == 1
    assert "buy / pay ($0.05) may not be wholly undone." in page
    assert "and has an undo" not in page and "Nothing has to be undone" not in page


@pytest.mark.long
def test_no_undo_is_promised_after_a_redo_that_may_duplicate(world, client):
    world.mailer.script("drop_reply")
    record, approver = world.order.run("k", {"to": "x"}, "acme"), world.users["approver"]
    approvals.approve(approver, world.proposed(record), "", "may duplicate")
    world.settle()
    page = text_at(client, f"operations/{record.id}/abandon/")
    approvals.approve(approver, abandoning.propose(world.users["operator"], record))
    world.settle()
    assert len(world.mailer.effects()) == 3  # Two shipments, and one undo.
    assert record.stages.get(name="ship").concern == "not_undone"
    assert "order / ship may not be wholly undone." in page and "and has an undo" not in page


@pytest.mark.long
def test_abandoning_after_a_restore_doubts_a_failed_stage(world, client, request):
    world.mailer.script("rate_limit", retry_after="0", times=None)
    path = f"operations/{world.order.start('k', {'to': 'x'}, 'acme').id}/abandon/"
    world.settle()
    assert "Nothing has to be undone so far." in text_at(client, path)
    call_command("reconcile", "restore", "declare")
    request.addfinalizer(detection.forget)
    assert "ship may have happened, and has an undo." in text_at(client, path)


@pytest.mark.long
@pytest.mark.parametrize("cause", ["restore", "lease"])
def test_doubt_that_is_not_yet_recorded_shows_wherever_the_stage_does(world, client, request, cause):
    operation = Operation("pair", amendable=["to"])
    for name in ("first", "second"):
        stage = operation.stage(_send, name=name, provider=world.receipt.stages["notify"].provider, after=[])
        stage.lookup(_find)
    record = operation.start("k", {"to": "x"}, "acme")
    first, second = record.stages.order_by("position")
    hear(record, Rejected("No such address."))
    if cause == "restore":
        call_command("reconcile", "restore", "declare")
        request.addfinalizer(detection.forget)
    else:
        assert claims.claim_stage(first.id)
        world.clock.sleep(3600)
    assert "first : Unknown" in text_at(client, "operations/")
    assert "first:unknown" in csv_at(client, "operations/csv/")
    assert "State now Unknown" in text_at(client, f"operations/stages/{first.id}/record/")
    assert "first Unknown" in text_at(client, f"operations/{record.id}/amend/")
    assert "k first Unknown" in text_at(client, f"approvals/new/?stage={first.id}")
    assert "pair / first, which is unknown." in text_at(client, f"approvals/new/?stage={second.id}")
    download = client.post("/ops/approvals/new/", {"do": "download", "stage": first.id})
    assert b"k,first,unknown," in b"".join(download.streaming_content)
    page = page_of(client, record)
    assert not any(guess in page for guess in ("right now", "has not been sent", "is still to be sent"))


@pytest.mark.long
@pytest.mark.parametrize("outcome", ["absent", "failed"])
def test_a_refused_ruling_speaks_only_of_the_record(world, client, request, outcome):
    stage = world.exhausted(["a"])[0].stages.get()
    call_command("reconcile", "restore", "declare")
    request.addfinalizer(detection.forget)
    form = {"outcome": outcome, "evidence": "Seen.", "revision": stage.revision}
    assert "on record as" in text_of(client.post(f"/ops/operations/stages/{stage.id}/record/", form))


@pytest.mark.long
def test_a_lookup_that_is_held_is_not_called_under_way(world, client):
    [record] = world.exhausted(["a"])
    controls.pause(world.users["operator"], "provider", "mailer")
    controls.look_up_now(world.users["operator"], record.stages.all())
    assert "A lookup has been asked for or begun already." in page_of(client, record)


@pytest.mark.long
def test_cancelling_a_parent_does_not_deny_its_childs_undo(world, client):
    basket = Operation("basket")
    basket.children(world.order, name="orders")(lambda call: [{"key": key, "input": {}} for key in "ab"])
    parent = basket.start("k", {}, "acme")
    world.mailer.script("drop_reply")
    world.settle()
    assert "Nothing more is sent" in page_of(client, parent)
    child = parent.children.get(status="done")
    approvals.approve(world.users["approver"], abandoning.propose(world.users["operator"], child))
    page = page_of(client, parent)
    message = told(client, f"operations/{parent.id}/", do="cancel", reason="No.")
    world.settle()
    assert len(world.mailer.effects()) == 3
    assert "Nothing more" not in page and message.startswith("The undos of its abandoned children go on.")


@pytest.mark.long
def test_stages_beyond_a_preview_are_not_said_to_be_redoable(world, client, configure):
    first, second = world.unknown_payout("a"), world.unknown_payout("b")
    controls.cancel(world.users["operator"], second)
    configure(APPROVALS={"MAX_STAGES": 1})
    page = text_at(client, f"approvals/new/?incident={world.case_of(first).incident_id}")
    assert "Another 1 are not in this preview." in page


def test_a_jobs_redo_whose_worker_died_is_not_under_way(world, client, fake):  # noqa: F811
    fake.run(lambda: 1 / 0, key="job")
    while review.sweep():
        pass
    record = OperationRecord.objects.get(key="job")
    approvals.approve(world.users["approver"], world.proposed(record), "", "may duplicate")
    assert claims.claim_stage(record.stages.get().id)
    world.clock.sleep(3600)
    page = page_of(client, record)
    assert "may or may not have done its work" in page and "A call is under way" not in page
