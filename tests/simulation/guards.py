"""Guards of the real code, each of which can be taken out for a while. The simulation must then fail."""

import inspect
import textwrap
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass

from operations.refund import stages as refund
from reconcile.cases import approvals, opening
from reconcile.decisions import Situation
from reconcile.engine.line import Line
from reconcile.engine.unit import Unit
from reconcile.facts import Facts
from reconcile.upkeep import restores


@dataclass
class Guard:
    name: str
    function: Callable
    source: str
    without: str
    suits: Callable | None = None  # Skips the histories that are unlikely to meet it, to save time.

    @contextmanager
    def removed(self):
        source, own = textwrap.dedent(inspect.getsource(self.function)), self.function.__code__
        assert source.count(self.source) == 1, f"{own.co_qualname} no longer has {self.source!r}."
        module = compile(source.replace(self.source, self.without), own.co_filename, "exec")
        (self.function.__code__,) = [
            each for each in module.co_consts if getattr(each, "co_name", "") == own.co_name
        ]
        try:
            yield
        finally:
            self.function.__code__ = own


def having(*troubles, **promises):
    """Histories with much of these troubles, whose first provider makes these promises."""

    def suits(history):
        first = next(iter(history.providers.values()))
        return promises.items() <= first.promises.items() and all(history.bias(each) > 1 for each in troubles)

    return suits


def can_be_overtaken(history):
    """A second worker has the time to prove the effect absent while the first sleeps."""
    return having("overtaken", dedupes_for=None, lookup_lag=0)(history) and len(history.workers) > 1


GUARDS = [
    Guard(
        "a lapsed lease counting as unknown",
        Unit.lapse,
        "Verdict.LAPSED if stage.provider else ",
        "",
        having("kill", dedupes_for=None),
    ),
    Guard(
        "an unclear reply counting as unknown",
        Facts.learn,
        "else Verdict.UNCLEAR",
        "else Verdict.NOT_SENT",
        having("lost reply"),
    ),
    Guard(
        "the last check of the lease before a request",
        Line._ready,
        "self.time_left() <= 0",
        "False",
        can_be_overtaken,
    ),
    Guard(
        "the end of a key's window",
        Situation.window_is_open,
        "+ window",
        "+ window * 1e9",
        having("lost reply", dedupes_for=60, lookup_lag=None),
    ),
    Guard(
        "the lookup lag",
        Situation._proves_absent,
        "absent_at < latest + policy.lookup_lag",
        "absent_at < latest",
        having("slow request", lookup_lag=30, dedupes_for=None),
    ),
    Guard(
        "adopted work needing a proposal",
        Situation._judge,
        "facts.adopted is not None and",
        "False and",
        lambda history: history.work.adopted,
    ),
    Guard("a case for each concern", opening.follow, "if _is_news(change):", "if False:"),
    Guard(
        "the end of a withdrawn proposal",
        inspect.unwrap(approvals._end),
        "running.end(",
        "(",
        having("withdraw", dedupes_for=None),
    ),
    Guard(
        "doubting open work after a restore",
        restores.confirm_restore,
        "_chunks(_could_have_been_sent())",
        "()",
        lambda history: history.restores,
    ),
    Guard(
        "a refund's hold while its outcome is unknown",
        refund.follow_provider,
        'elif state in ("failed", "cancelled")',
        'elif state in ("failed", "cancelled", "unknown")',
        lambda history: history.seen["refund"],
    ),
]
