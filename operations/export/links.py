"""The download link. Its address is fixed when the export is asked for, so a repair revives the one sent."""

import tempfile
from datetime import timedelta
from typing import IO

from django.utils import timezone
from django.utils.translation import gettext_noop

from operations.conf import option
from operations.export.files import fingerprint
from operations.export.models import Export
from operations.export.storage import store
from reconcile import Call, ReconcileError


class WrongBytes(ReconcileError):
    pass


def find(link: str, user_id: int | str) -> Export | None:
    """Only for the user who asked for it, and only while they belong to its merchant."""
    own = Export.objects.filter(link=link, user__pk=user_id, merchant__members__pk=user_id)
    return own.select_related("merchant").first()


def renew(export: Export) -> None:
    export.link_expires_at = timezone.now() + timedelta(seconds=option("LINK_LIFETIME"))
    export.save(update_fields=["link_expires_at"])


def is_stored(export: Export, call: Call | None = None) -> bool:
    return bool(export.file) and store.size(export.file["name"], call) == export.file["bytes"]


def check(export: Export, call: Call | None = None, copy_to: IO[bytes] | None = None) -> None:
    """Raises `WrongBytes` unless storage gives exactly the bytes that were verified."""
    stored = is_stored(export, call) and fingerprint(store.read(export.file["name"], call), copy_to)
    if not (stored and stored.items() <= export.file.items()):
        raise WrongBytes(gettext_noop("Storage does not hold the verified file."))


def checked_copy(export: Export) -> IO[bytes]:
    """The whole file is checked before its first byte is served."""
    copy = tempfile.SpooledTemporaryFile(max_size=1024 * 1024)  # noqa: SIM115
    try:
        check(export, copy_to=copy)
        copy.seek(0)
    except BaseException:
        copy.close()
        raise
    return copy
