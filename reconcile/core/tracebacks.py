"""An exception as text. Nothing here is hidden yet."""

import os
import traceback

import httpx

from reconcile.core.attempt_logs import HEADING
from reconcile.core.reasons import Reason
from reconcile.core.redaction import is_in_library

_OUR_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_INNERMOST_FRAMES = -60


def traceback_of(error: BaseException, *, brief: bool = False) -> str:
    """As Python prints it, from the host's first frame. `brief` leaves out causes and libraries' frames."""
    try:
        whole = traceback.TracebackException.from_exception(error, limit=_INNERMOST_FRAMES)
    except Exception:  # An exception can make any of its attributes raise.
        frames = "".join(traceback.format_tb(error.__traceback__, _INNERMOST_FRAMES))
        return f"{HEADING}{frames}{type(error).__name__}"
    theirs = [frame for frame in whole.stack if not frame.filename.startswith(_OUR_FOLDER)]
    if brief and (own := [frame for frame in theirs if not is_in_library(frame.filename)]):
        whole.stack[:] = own
    elif theirs:
        del whole.stack[: whole.stack.index(theirs[0])]
    if _is_only_a_status(error):
        return "".join([HEADING, *whole.stack.format(), "httpx.HTTPStatusError"])
    return "".join(whole.format(chain=not brief))


def _is_only_a_status(error: BaseException) -> bool:
    """Its text is the attempt's reason, which a page gives in the reader's language."""
    return isinstance(error, httpx.HTTPStatusError) and any(isinstance(text, Reason) for text in error.args)


def message_of(error: BaseException) -> str:
    try:
        return "" if _is_only_a_status(error) else str(error)
    except Exception:
        return ""
