"""A merchant's orders as a CSV file: four stages, each judged on its own evidence."""

from django.db.models import QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import gettext_noop

from operations.export import files, links, sampling
from operations.export.models import Export
from operations.export.storage import store
from operations.providers import mail
from reconcile import Absent, Call, Change, Done, Operation, Outcome, Reason, Rejected, Retry, Unknown

export = Operation("export", team="exports", masked=["to", "link", "url"], samples=sampling.samples)


NOT_KNOWN_DELIVERED = gettext_noop("Message {provider_ref} was accepted, and is not known to be delivered.")


def exports_of(work: Call | Change) -> QuerySet[Export]:
    """The export's own record. Input cannot name one of another tenant."""
    named = Export.objects.filter(link=work.input.get("link"), merchant__slug=work.input.get("merchant"))
    return named.filter(merchant__slug=work.tenant) if work.tenant else named


@export.stage(
    provider=store.provider,
    replaceable=True,
    description=gettext_noop("Store the CSV"),
    wording={
        "done": gettext_noop("File {reference} is in storage, and is this export’s."),
        "missing": gettext_noop("File {reference} is not in storage."),
        "mismatch": gettext_noop("Storage does not hold the right file as {reference}."),
    },
)
def file(call: Call) -> Outcome:
    if not exports_of(call).exists():
        reason = gettext_noop("Its input names no export of this tenant. Start one with request_export().")
        return Rejected(reason)
    return files.write(call)


@file.lookup
def find_file(call: Call) -> Outcome:
    if not exports_of(call).exists():
        reason = gettext_noop("Its input names no export of this tenant. Take one in with adopt_export().")
        return Unknown(reason)
    return files.judge(call)


@file.on_change
def offer_only_a_verified_file(change: Change) -> None:
    found = change.results["file"]  # A person's word that it is done brings no checksum to serve it by.
    verified = change.state == "done" and not change.concern and "sha256" in found
    kept = {name: value for name, value in found.items() if name not in ("expected", "found")}
    exports_of(change).update(file=kept if verified else {})


@export.stage(
    after=file,
    description=gettext_noop("Mark the export done"),
    wording={
        "done": gettext_noop("The export is marked as done."),
        "missing": gettext_noop("The export is still marked as pending."),
    },
)
def completion(call: Call) -> Outcome:
    record = exports_of(call).get()
    record.completed_at = record.completed_at or timezone.now()
    record.save(update_fields=["completed_at"])
    return Done()


@completion.lookup
def find_completion(call: Call) -> Outcome:
    return Done() if exports_of(call).get().completed_at else Absent()


# It reads the whole file, which must not happen inside a transaction, so it is not a local stage.
@export.stage(
    provider=store.provider,
    after=[file, completion],
    description=gettext_noop("Open the link"),
    wording={
        "done": gettext_noop("The link was opened, and served the right file."),
        "missing": gettext_noop("The link does not work."),
    },
)
def download(call: Call) -> Outcome:
    record = exports_of(call).get()
    try:
        links.check(record, call)
    except links.WrongBytes as error:
        return Retry(reason=Reason(gettext_noop("The link was not opened. %(reason)s"), reason=error))
    links.renew(record)
    return Done(details={"checked_sha256": record.file["sha256"]})


@download.lookup
def find_download(call: Call) -> Outcome:
    record = exports_of(call).get()
    # A link that we checked and that has since run its course was still a real one.
    if not record.link_is_live and not call.results["download"]:
        return Absent()
    try:
        links.check(record, call)
    except links.WrongBytes as error:
        sentence = gettext_noop("The link is open, but serves nothing yet. %(reason)s")
        return Unknown(Reason(sentence, reason=error) if record.link_is_live else str(error))
    return Done(details={"checked_sha256": record.file["sha256"]})


@export.stage(
    provider=mail,
    after=[file, download],
    recipient="to",
    description=gettext_noop("Email the link"),
    wording={
        "done": gettext_noop("Message {provider_ref} was delivered."),
        "accepted": NOT_KNOWN_DELIVERED,
        "overdue": NOT_KNOWN_DELIVERED,
    },
)
def notify(call: Call) -> Outcome:
    # The notice may have waited out an outage, and must not carry a dead link.
    try:
        record = exports_of(call).get()
        if not links.is_stored(record):
            return Retry(after=30, reason=gettext_noop("Not sent: storage does not hold the verified file."))
        links.renew(record)
    except Exception as error:
        sentence = gettext_noop("Not sent: the link could not be checked (%(error)s).")
        return Retry(after=30, reason=Reason(sentence, error=type(error).__name__))
    text = _("Download your orders at %(url)s") % {"url": call.input["url"]}
    return mail.send(call, "messages", to=call.input["to"], subject=_("Your export is ready"), text=text)


@notify.lookup
def find_notice(call: Call) -> Outcome | list[Outcome]:
    return mail.find(call, "messages")
