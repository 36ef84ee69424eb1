"""The message that can put a job back on its queue. It may be a pickle, so it is signed."""

import base64
from collections.abc import Iterable
from typing import Any

from django.core.signing import BadSignature, Signer

from reconcile import conf
from reconcile.models import OperationRecord
from reconcile.models.watching import JobMessage
from reconcile.queues.jobs import NotQueued


def _signer(queue: str) -> Signer:
    return Signer(salt=f"reconcile.watching.{queue}")


def seal(queue: str, message: bytes) -> str:
    """Empty if it is too large to keep."""
    if len(message) > conf.watching().watch_max_bytes:
        return ""
    return _signer(queue).sign(base64.b64encode(message).decode())


def of_operation(queue: str, operation_id: int) -> bytes:
    signed = JobMessage.objects.filter(pk=operation_id).values_list("signed", flat=True).first()
    try:
        return base64.b64decode(_signer(queue).unsign(signed or ""))
    except BadSignature:
        raise NotQueued(
            "Its arguments were not signed with this SECRET_KEY. Put the old key in SECRET_KEY_FALLBACKS."
        ) from None


def erase(records: Iterable[OperationRecord], **_: Any) -> None:
    """Receives `operations_erased`."""
    if ids := [record.id for record in records if record.is_watched]:
        JobMessage.objects.filter(pk__in=ids).delete()
