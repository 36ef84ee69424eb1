"""What a process tells its supervisor, in shared memory. It takes no lock, which a kill could leave held."""

import ctypes
import faulthandler
import multiprocessing
import time

SILENCE = 20.0  # A process that cannot run Python for so long is killed.
# Without a supervisor it ends itself, later. This needs no Python, so it works while a C call holds the GIL.
UNWATCHED_SILENCE = 25.0
_STANDARD_ERROR = 2


class _Shared(ctypes.Structure):
    _fields_ = [
        ("beats", ctypes.c_uint64),
        ("allowed", ctypes.c_double),
        ("retiring", ctypes.c_bool),
        ("calls_end_at", ctypes.c_double),
    ]


class Pulse:
    def __init__(self) -> None:
        self.shared = multiprocessing.RawValue(_Shared, 0, SILENCE, False)
        self._beat_at = 0.0

    def beat(self, calls_end_at: float) -> None:
        """`calls_end_at` is the last deadline of the calls in flight, in local ticks."""
        self.shared.calls_end_at = calls_end_at
        if time.monotonic() - self._beat_at >= 1:
            self._renew()

    def allow(self, seconds: float) -> None:
        """From now on, the supervisor allows this much more silence."""
        self.shared.allowed = SILENCE + seconds
        self._renew()

    def retire(self) -> None:
        """The process claims no more, so its replacement can start while it finishes its calls."""
        self.shared.retiring = True

    def _renew(self) -> None:
        self._beat_at = time.monotonic()
        self.shared.beats += 1
        limit = self.shared.allowed + UNWATCHED_SILENCE
        faulthandler.dump_traceback_later(limit, exit=True, file=_STANDARD_ERROR)


class Silence:
    """How long a count has stood still. Time for which the watcher was frozen too does not count."""

    def __init__(self) -> None:
        self._count, self._looked_at, self._seconds = -1, time.monotonic(), 0.0

    def measure(self, count: int) -> float:
        now = time.monotonic()
        self._seconds = self._seconds + min(now - self._looked_at, 1) if count == self._count else 0
        self._count, self._looked_at = count, now
        return self._seconds
