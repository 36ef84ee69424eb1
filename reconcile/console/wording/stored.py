"""Stored reasons in the reader's language. `core/reasons.py` says how they are written."""

from typing import Any

from django.utils.translation import gettext, gettext_noop

from reconcile.console.wording.masking import Mask
from reconcile.core import reasons
from reconcile.core.reasons import Reason
from reconcile.core.states import Source
from reconcile.engine.batch import EvidenceKind
from reconcile.models import Evidence

# Sentences that are no longer written, and that old rows still hold. A reworded one goes here too.
RETIRED = (
    gettext_noop("The file has no statuses, so a row shows that the provider has it."),
    gettext_noop("The file has no amounts, so none were compared."),
    gettext_noop('The file has no dates, so nothing was looked for "only here". Give its period to do so.'),
    gettext_noop("A try failed, but it may not be the only one."),
    gettext_noop("It has our reference, but moves money the other way."),
    gettext_noop(
        "The ids in the column %(column)s are not those that the provider gave us, "
        "so these stages would look like duplicates."
    ),
    gettext_noop("The file has %(size)s bytes, and the limit is %(limit)s. Export a shorter period."),
    gettext_noop("The file is a document, not a workbook. Use CSV, TSV or XLSX."),
    gettext_noop("The file does not name its currency. It was read as %(currency)s."),
    gettext_noop("The file has no header, and several columns could be the amount."),
    gettext_noop("Every long numeric id ends in 0. A spreadsheet may have rounded them."),
    gettext_noop(
        "%(cell)s could begin or end with its year, and no other date tells which. Choose the date order."
    ),
    gettext_noop("No stage has this reference or id."),
    gettext_noop("Several stages have this reference or id."),
    gettext_noop("Only %(matched)s of %(total)s rows match one of our stages. %(reason)s"),
    gettext_noop("%(status)s was taken to mean that it failed, but most of those stages are done."),
    gettext_noop("The amounts are 100 times ours, so the file is probably in minor units, such as cents."),
    gettext_noop("The amounts are a hundredth of ours, so the file is probably not in minor units."),
    gettext_noop("The file has no statuses, so a row counts as something that happened."),
    gettext_noop("The list has more pages. Set next_page to reach them."),
    gettext_noop("The lookup reported absent after a request that failed."),
    gettext_noop("The database was restored while it was being sent."),
    gettext_noop("A later stage of the parent may have happened. Settle that first."),
    gettext_noop("The lookup returned %(type)s, not an outcome or a list of them."),
    gettext_noop("Its parent or another undo was sent while the withdrawn evidence said that it was done."),
    gettext_noop("It was sent again because of evidence that is withdrawn, and may have happened twice."),
    gettext_noop("It ran because evidence that is withdrawn said that an earlier stage was done."),
    gettext_noop("No connection to the mail server was made: %(error)s."),
    gettext_noop("It belongs to %(theirs)s, and ENVIRONMENT is %(ours)s."),
    gettext_noop("No running release knows its stage."),
)


def translated(text: str, code: Any = None, mask: Mask | None = None) -> str:
    """`code` is what was stored beside the text. Without one, only a whole known sentence is translated."""
    text = reasons.load(text, code)
    text = reasons.redacted(text, mask.text) if mask else text
    if not isinstance(text, Reason):
        return gettext(text) if text.endswith(".") and "%(" not in text else text
    if (pattern := gettext(text.code)) == text.code:
        return text
    values = {
        name: translated(value) if name == "reason" or isinstance(value, Reason) else value
        for name, value in text.values.items()
    }
    return Reason(pattern, **values)


def reason_of(entry: Evidence, mask: Mask) -> str:
    """What a person wrote stays in their own words."""
    if entry.source == Source.PERSON and not entry.reason_code and entry.kind != EvidenceKind.REDO_DROPPED:
        return mask.text(entry.reason)
    return translated(entry.reason, entry.reason_code, mask)
