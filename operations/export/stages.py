"""A merchant's orders as a CSV file: four stages, each judged on its own evidence."""

from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import gettext_noop

from operations.export import files, links
from operations.export.models import Export
from operations.export.storage import store
from operations.providers import mail
from reconcile import Absent, Call, Change, Done, Operation, Outcome, Retry, Unknown

export = Operation("export", team="exports", masked=["to", "url"])


def _export_of(work: Call | Change) -> Export:
    return Export.objects.get(merchant__slug=work.tenant, key=work.key)


@export.stage(provider=store.provider, replaceable=True, description=gettext_noop("Store the CSV"))
def file(call: Call) -> Outcome:
    return files.write(call)


@file.lookup
def find_file(call: Call) -> Outcome:
    return files.judge(call)


@file.on_change
def offer_only_a_verified_file(change: Change) -> None:
    verified = change.results["file"] if change.state == "done" and not change.concern else {}
    Export.objects.filter(merchant__slug=change.tenant, key=change.key).update(file=verified)


@export.stage(after=file, description=gettext_noop("Mark the export done"))
def completion(call: Call) -> Outcome:
    record = _export_of(call)
    record.completed_at = record.completed_at or timezone.now()
    record.save(update_fields=["completed_at"])
    return Done()


@completion.lookup
def find_completion(call: Call) -> Outcome:
    return Done() if _export_of(call).completed_at else Absent()


# It reads the whole file, which must not happen inside a transaction, so it is not a local stage.
@export.stage(provider=store.provider, after=[file, completion], description=gettext_noop("Open the link"))
def download(call: Call) -> Outcome:
    record = _export_of(call)
    try:
        links.check(record, call)
    except links.WrongBytes as error:
        return Retry(reason=f"The link was not opened. {error}")
    links.renew(record)
    return Done(details={"checked_sha256": record.file["sha256"]})


@download.lookup
def find_download(call: Call) -> Outcome:
    record = _export_of(call)
    # A link that we checked and that has since run its course was still a real one.
    if not record.link_is_live and not call.results["download"]:
        return Absent()
    try:
        links.check(record, call)
    except links.WrongBytes as error:
        return Unknown(f"The link is open, but serves nothing yet. {error}")
    return Done(details={"checked_sha256": record.file["sha256"]})


@export.stage(provider=mail, after=[file, download], recipient="to", description=gettext_noop("Email the link"))
def notify(call: Call) -> Outcome:
    # The notice may have waited out an outage, and must not carry a dead link.
    try:
        record = _export_of(call)
        if not links.is_stored(record):
            return Retry(after=30, reason="Not sent: storage does not hold the verified file.")
        links.renew(record)
    except Exception as error:
        return Retry(after=30, reason=f"Not sent: the link could not be checked ({type(error).__name__}).")
    return mail.send(
        call,
        "messages",
        to=call.input["to"],
        subject=_("Your export is ready"),
        text=_("Download your orders at %(url)s") % {"url": call.input["url"]},
    )


@notify.lookup
def find_notice(call: Call) -> Outcome | list[Outcome]:
    return mail.find(call, "messages")
