"""An operation's input as its page lists it, and showing one masked field to someone who may see it."""

from dataclasses import dataclass

from django.utils.translation import gettext as _

from reconcile.access import audit_trail, permissions
from reconcile.access.permissions import User
from reconcile.cases import notes
from reconcile.console.wording.masking import Mask, printable
from reconcile.errors import Refused
from reconcile.models import OperationRecord


@dataclass
class Field:
    name: str
    value: str
    is_masked: bool = False
    is_revealed: bool = False


def fields(record: OperationRecord, mask: Mask, revealed: str | None = None) -> list[Field]:
    if mask.everything:
        return []
    found, input = [], record.current_input
    for name, value in (input if isinstance(input, dict) else {"": input}).items():
        [(shown_name, shown)] = mask.fields({name: value})
        whole = printable(value)
        if shown_name == revealed and shown != whole:
            found.append(Field(shown_name, whole, is_revealed=True))
        else:
            found.append(Field(shown_name, shown, is_masked=shown != whole))
    return found


def reveal(user: User, record: OperationRecord, name: str) -> None:
    """Check that the user may see the field, and record that they did."""
    permissions.require(permissions.why_not_in(user, "reveal", record.tenant))
    if not any(field.is_masked and field.name == name for field in fields(record, Mask(record))):
        raise Refused(_("The input has no masked field of that name."))
    audit_trail.record(user, "reveal", target=name[:200], **notes.links_to(record))
