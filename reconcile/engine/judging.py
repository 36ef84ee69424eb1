"""Judging what a stage said, by returning or by raising, against the record of its requests."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

from reconcile.core.reasons import Reason, _
from reconcile.outcomes import (
    Absent,
    Accepted,
    Done,
    KeyRefused,
    Outcome,
    Rejected,
    Retry,
    Unknown,
    Unsendable,
)
from reconcile.providers.http.exchanges import Exchange
from reconcile.providers.http.replies import TAKEN, answered

_NOT_FOUND = (404, 410)


def judge_send(said: Outcome, raised: BaseException | None, exchanges: Sequence[Exchange]) -> Outcome:
    """The outcome as it was said, or `Unknown` where the record does not bear it out."""
    effects = [exchange for exchange in exchanges if exchange.may_have_effect]
    outcome = said
    if isinstance(said, Retry | Rejected):
        if effects and not (len(effects) == 1 and _speaks_for(effects[0], said, raised, exchanges)):
            outcome = doubted(said, _why_not_refused(said, raised, effects))
        elif not effects and key_was_refused(exchanges) and not isinstance(said, KeyRefused):
            outcome = KeyRefused(reason=said.reason or answered(exchanges[-1].status))
    elif isinstance(said, Done | Accepted) and not _is_confirmed(exchanges):
        reason = _("The stage reported %(outcome)s, but no reply to its write said so.", outcome=said.kind)
        outcome = doubted(said, reason)
    return _with_server_error(outcome, effects)


def judge_error(
    said: Outcome, raised: BaseException, exchanges: Sequence[Exchange], one_effect: bool
) -> Outcome:
    """For a function that hides its calls. An error speaks of one request, and others may have come first."""
    last = exchanges[-1] if exchanges else None
    is_of_its_write = last is not None and last.is_write and (last.by_sdk or last.error is raised)
    if isinstance(said, Unknown) or (one_effect and is_of_its_write):
        return said
    why = getattr(said, "reason", "") or type(raised).__name__
    return doubted(said, _("The function may have had an effect before this: %(reason)s", reason=why))


def with_noticed(
    exchanges: Sequence[Exchange], noticed: Sequence[Exchange], *, anywhere: bool = False
) -> list[Exchange]:
    """In order, the requests that were seen. Permits are left out, since they stand for those noticed."""
    theirs = [made for made in noticed if anywhere or not made.elsewhere]
    return sorted([*(made for made in exchanges if not made.by_sdk), *theirs], key=lambda made: made.began)


def judge_noticed(
    said: Outcome, raised: BaseException | None, exchanges: Sequence[Exchange], noticed: Sequence[Exchange]
) -> Outcome:
    """The writes of other clients, a library's retries included, are weighed as those of `call.http` are."""
    if isinstance(said, Done | Accepted) and any(made.by_sdk for made in exchanges):
        # A mail may go though one recipient was refused, and its sending may not be seen.
        noticed = [made for made in noticed if not isinstance(made.failure, Rejected)]
    if not any(made.is_write for made in noticed):
        return said
    # A stage on `call.http` may well POST elsewhere to read, as it would for a secret.
    is_ours = any(made.error is raised if raised is not None else made.asked for made in exchanges)
    anywhere = not is_ours and not isinstance(said, Done | Accepted)
    return judge_send(said, raised, with_noticed(exchanges, noticed, anywhere=anywhere))


def _with_server_error(said: Outcome, effects: Sequence[Exchange]) -> Outcome:
    """A provider may still be working on a 5xx, even one that the stage has not passed on."""
    errors = [write.status for write in effects if write.status and write.status >= 500]
    if errors and isinstance(said, Unknown) and (said.status or 0) < 500:
        return replace(said, status=errors[-1])
    return said


def writes_of_function(exchanges: Sequence[Exchange], noticed: Sequence[Exchange]) -> list[Exchange]:
    """An SDK's permit is left out, since its request is among those noticed, or cannot be seen."""
    ours = [made for made in exchanges if not made.by_sdk and not made.handled]
    return [made for made in [*ours, *noticed] if made.is_write]


def judge_function(said: Outcome, raised: BaseException | None, writes: Sequence[Exchange]) -> Outcome:
    """A function that was not written as a stage may catch an error, or ignore a status, and go on."""
    effects = [write for write in writes if write.may_have_effect]
    if isinstance(said, Retry | Rejected) and effects:
        is_its_reading = len(writes) == 1 and raised is None and _gave_news(writes[0])
        if not (is_its_reading and isinstance(said, Rejected)):
            return doubted(said, _why_not_refused(said, raised, effects))
    # A side call that fails, such as one to a chat, does not put the provider's answer in doubt.
    main = [write for write in writes if not write.elsewhere] or writes
    is_unclear = any(write.may_have_effect and not _gave_news(write) for write in main)
    if isinstance(said, Done | Accepted) and main and (is_unclear or not any(map(_gave_news, main))):
        said = doubted(said, _("The function returned, but a write of it failed or got no answer."))
    return _with_server_error(said, effects)


def judge_lookup(said: Outcome, exchanges: Sequence[Exchange], noticed: Sequence[Exchange] = ()) -> Outcome:
    """A lookup shows that no effect stands only if it read everything that it asked for."""
    if not isinstance(said, Absent | Rejected):
        return said
    # Some providers, AWS among them, say "not found" with a 400, which their SDK explains.
    exchanges = [*exchanges, *(made for made in noticed if not made.elsewhere and made.status != 400)]
    if any(
        exchange.outlived or (exchange.went_wrong and not _found_nothing(exchange)) for exchange in exchanges
    ):
        sentence = _("The lookup reported %(outcome)s after a request that failed.")
    elif any(exchange.may_be_partial for exchange in exchanges):
        sentence = _("The lookup reported %(outcome)s after a reply that may have been cut short.")
    elif exchanges and exchanges[-1].status == 202:
        sentence = _("The lookup reported %(outcome)s while the provider was still working on its answer.")
    else:
        return said
    return Unknown(Reason(sentence.code, outcome=said.kind), details={"overruled": said.kind})


def has_several_writes(exchanges: Sequence[Exchange]) -> bool:
    writes = [exchange for exchange in exchanges if exchange.is_write]
    return any(write.may_have_effect for write in writes[:-1])


def a_write_succeeded(exchanges: Sequence[Exchange]) -> bool:
    return any(
        write.may_have_effect and write.answered and (write.status or 0) // 100 == 2 for write in exchanges
    )


def key_was_refused(exchanges: Sequence[Exchange]) -> bool:
    return bool(exchanges) and isinstance(exchanges[-1].failure, KeyRefused)


def _speaks_for(
    write: Exchange, said: Retry | Rejected, raised: BaseException | None, exchanges: Sequence[Exchange]
) -> bool:
    """Whether "it had no effect" can be the stage's reading of what this write was told."""
    if isinstance(said, Unsendable) or (isinstance(said, Retry) and said.provider_ref):
        return False  # `Unsendable` is about no request, and an id shows that something was made.
    # With threads, a request that began earlier may still be what the stage is speaking of.
    threaded = any(exchange.in_other_thread for exchange in exchanges)
    since = exchanges if threaded else exchanges[exchanges.index(write) :]
    if write.outlived or any(exchange.went_wrong for exchange in since if exchange is not write):
        return False
    if write.by_sdk:
        about_another = raised is not None and any(exchange.error is raised for exchange in exchanges)
        return not about_another and not write.in_other_thread  # In a thread it may still be under way.
    if raised is not None or write.classified or not write.answered or write.status is None:
        return False
    went_on = write is not exchanges[-1]
    if isinstance(said, Retry) and write.status // 100 == 2 and (went_on or write.status in TAKEN):
        return False  # It is waiting for what it has made, and another attempt would make it again.
    return write.status // 100 in (2, 4)  # A redirect often follows an effect.


def _is_confirmed(exchanges: Sequence[Exchange]) -> bool:
    """Whether the stage can have heard of an effect. Even a refusal may say "I have it already"."""
    writes = [exchange for exchange in exchanges if exchange.is_write]
    if not writes:
        return True
    read_afterwards = exchanges[exchanges.index(writes[-1]) + 1 :]
    return any(map(_gave_news, writes + list(read_afterwards)))


def _gave_news(exchange: Exchange) -> bool:
    if exchange.outlived or not exchange.left or isinstance(exchange.failure, Retry):
        return False
    declared_done = isinstance(exchange.failure, Done | Accepted)
    return exchange.by_sdk or declared_done or (exchange.status is not None and exchange.status < 500)


def _found_nothing(exchange: Exchange) -> bool:
    return exchange.answered and exchange.status in _NOT_FOUND and not isinstance(exchange.failure, Retry)


def _why_not_refused(said: Retry | Rejected, raised: BaseException | None, effects: list[Exchange]) -> str:
    if raised is not None:
        return _("An earlier request of this attempt was sent. Then: %(reason)s", reason=said.reason)
    if any(write.outlived or not (write.answered or write.by_sdk) for write in effects):
        return _("The stage reported %(outcome)s after a request that got no answer.", outcome=said.kind)
    doubt = _("The stage reported %(outcome)s after a write that may have had an effect.", outcome=said.kind)
    return _("%(doubt)s %(reason)s", doubt=doubt, reason=said.reason) if said.reason else doubt


def doubted(said: Outcome, reason: str) -> Unknown:
    """Its ids and details are kept, for lookups, webhooks and people."""
    kept: dict[str, Any] = {field.name: getattr(said, field.name) for field in fields(Outcome)}
    return Unknown(reason, **kept)
