"""What an operation can be found by, read from its rows as they are now."""

from collections import defaultdict
from collections.abc import Iterator
from enum import StrEnum
from itertools import islice
from typing import Any, NamedTuple

from django.db.models import QuerySet

from reconcile.access.masking import Mask
from reconcile.core.identity import field_of
from reconcile.core.redaction import SECRET_NAME
from reconcile.models import Alias, Evidence, OperationRecord, Stage
from reconcile.search import links, text

LONGEST = 2000
MOST_FROM_CONTENT = 200


class Field(StrEnum):
    """In the order in which matches are listed."""

    PAGE = "page"
    KEY = "key"
    ID = "id"
    REFERENCE = "reference"
    PROVIDER_REF = "provider_ref"
    EARLIER_ID = "earlier_id"
    REQUEST_ID = "request_id"
    LINK = "link"
    RECIPIENT = "recipient"
    EARLIER_RECIPIENT = "earlier_recipient"
    ADDRESS = "address"
    FILE = "file"
    SUBJECT = "subject"
    BATCH = "batch"


class Value(NamedTuple):
    field: Field
    text: str
    is_hidden: bool = False  # It is matched only whole, and never shown.


def of(records: QuerySet[OperationRecord]) -> dict[OperationRecord, list[Value]]:
    """The number of queries does not depend on the number of records."""
    found = {record.id: record for record in records.prefetch_related("parent__parent")}
    ids: dict[int, list[Value]] = defaultdict(list)
    results = defaultdict(list)
    stages = Stage.objects.filter(operation_id__in=found).order_by("id")
    for owner, ours, theirs, result in stages.values_list("operation", "reference", "provider_ref", "result"):
        ids[owner] += [Value(Field.REFERENCE, ours), Value(Field.PROVIDER_REF, theirs)]
        results[owner].append(result)
    for model, column, field in (
        (Alias, "value", Field.EARLIER_ID),
        (Evidence, "request_id", Field.REQUEST_ID),
    ):
        rows = model.objects.filter(stage__operation_id__in=found).values_list("stage__operation_id", column)
        for owner, value in rows:
            ids[owner].append(Value(field, value))
    values = {}
    for record in found.values():
        own = [Value(Field.KEY, record.key), Value(Field.BATCH, record.batch), *ids[record.id]]
        values[record] = [value for value in (*own, *_in_content(record, results[record.id])) if value.text]
    return values


def _in_content(record: OperationRecord, results: list[Any]) -> Iterator[Value]:
    """Recipients, the subject, and whatever looks like an address, a link or a file's name.

    Other masked fields are left out, because a short secret could be guessed whole.
    """
    inputs = [record.input_after(count) for count in range(record.times_amended + 1)]
    stages = record.definition.stages.values() if record.definition else ()
    paths = sorted({stage.recipient for stage in stages if stage.recipient})
    recipients: dict[str, Field] = {}
    for input in inputs:
        field = Field.RECIPIENT if input is inputs[-1] else Field.EARLIER_RECIPIENT
        recipients |= dict.fromkeys(_texts([field_of(input, path) for path in paths]), field)
    shaped = (
        (source, value) for source in _texts([inputs, results]) for value in _recognised(source, recipients)
    )
    if not (found := list(islice(shaped, MOST_FROM_CONTENT))) and not record.subject:
        return
    mask = Mask(record)
    shown = set() if mask.everything else set(_texts(mask.json([inputs, results])))
    for source, value in found:
        yield value._replace(is_hidden=value.is_hidden or source not in shown)
    if record.subject in shown:
        yield Value(Field.SUBJECT, record.subject)


def _recognised(source: str, recipients: dict[str, Field]) -> list[Value]:
    if link := links.parsed(source):  # A link may be all that it takes to fetch a file.
        found = [Value(Field.LINK, form, is_hidden=True) for form in links.stored_forms(link)]
        name = link.path.rpartition("/")[2]
        return found + ([Value(Field.FILE, name)] if text.file_stem(name) else [])
    addresses = text.addresses_in(source)
    if field := recipients.get(source):
        return [Value(field, each) for each in addresses or [text.phone_digits(source) or source]]
    if addresses or not text.file_stem(source):
        return [Value(Field.ADDRESS, address) for address in addresses]
    return [Value(Field.FILE, name) for name in dict.fromkeys([source, source.rpartition("/")[2]])]


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = [inner for name, inner in value.items() if not SECRET_NAME.search(name)]
    if isinstance(value, list):
        for inner in value:
            yield from _texts(inner)
    elif isinstance(value, str | int) and not isinstance(value, bool) and len(str(value)) <= LONGEST:
        yield str(value)
