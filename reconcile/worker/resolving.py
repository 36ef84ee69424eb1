"""Asking the host for the account of a step, on the step's own thread and outside any transaction."""

import os
import threading
from concurrent.futures import Future
from dataclasses import replace

from reconcile import conf, db
from reconcile.core import redaction
from reconcile.core.definitions import Account, Provider
from reconcile.core.reasons import _, not_sent
from reconcile.core.states import Step
from reconcile.db import clock
from reconcile.engine.steps import ClaimedStep, StepResult
from reconcile.errors import DefinitionError
from reconcile.outcomes import KeyRefused, Outcome, Retry, Unknown

# Each question may open a connection to the database. One that is slow keeps others out only briefly.
AT_ONCE = 8
LONGEST_QUEUE = 0.25

NO_ACCOUNT = _("The tenant has no account at this provider.")
LIVE = _("The account is live, and this is not production.")
MOVED = _("The tenant's account is now another.")
NEW_ADDRESS = _("The account's address is now another.")
TOO_SLOW = _("The accounts function ran past the deadline.")

Answer = tuple[list[Account], list[str]]  # With the secrets that were protected while they were made.


class _Questions:
    """Steps of one tenant that begin together share one question, so a slow answer takes one place."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._lock, self._places = threading.Lock(), threading.Semaphore(AT_ONCE)
        self._open: dict[tuple[str, str], Future[Answer]] = {}

    def ask(self, provider: Provider, tenant: str, time_left: float) -> Answer:
        key, ours = (provider.name, tenant), Future[Answer]()
        with self._lock:
            shared = self._open.setdefault(key, ours)
        if shared is ours:
            has_place = self._places.acquire(timeout=LONGEST_QUEUE)
            try:
                with redaction.scoped([]) as secrets:
                    ours.set_result((provider.accounts_of(tenant), secrets))
            except BaseException as error:
                ours.set_exception(error)
            finally:
                self._close(key, ours)
                if threading.current_thread().daemon:  # A step's own thread, and never the host's.
                    db.disconnect()
                if has_place:
                    self._places.release()
        try:
            return shared.result(max(time_left, 0))
        finally:
            self._close(key, shared)  # A question that hangs must not be shared for ever.

    def _close(self, key: tuple[str, str], question: Future[Answer]) -> None:
        with self._lock:
            if self._open.get(key) is question:
                del self._open[key]


_questions = _Questions()
os.register_at_fork(after_in_child=_questions.forget)


def resolve(claimed: ClaimedStep) -> StepResult | None:
    """Give the step its account. If no call may be made, returns what to record instead."""
    provider = claimed.definition.provider
    if provider is None or claimed.account_id is None:
        return None
    had_time = clock.ticks() < claimed.deadline
    try:
        accounts, secrets = _questions.ask(provider, claimed.call.tenant, claimed.deadline - clock.ticks())
    except BaseException as error:
        why = str(error) if isinstance(error, DefinitionError) else redaction.describe_error(error)
        return _unusable(claimed, _("The accounts function failed: %(error)s", error=why))
    if had_time and clock.ticks() >= claimed.deadline:
        return _unusable(claimed, TOO_SLOW)
    if not accounts:
        return _unusable(claimed, NO_ACCOUNT)
    usable = accounts[:1] if claimed.may_have_moved else accounts  # An earlier one could show it absent.
    same_id = [account for account in usable if account.id == claimed.account_id]
    if not same_id:
        return replace(_not_made(claimed, Retry(0, not_sent(MOVED)), MOVED), account_now=accounts[0].id)
    account = next((one for one in same_id if provider.address_of(one) == claimed.address), same_id[0])
    if claimed.step == Step.SEND and (address := provider.address_of(account)) != claimed.address:
        not_made = _not_made(claimed, Retry(0, not_sent(NEW_ADDRESS)), NEW_ADDRESS)
        return replace(not_made, address_now=address)
    if account.live and not (conf.options().production and clock.is_real()):  # A test moves the clock.
        return _unusable(claimed, LIVE)
    claimed.account = account
    with redaction.scoped(claimed.secrets):
        redaction.protect(*secrets, *account.secrets)
    return None


def _unusable(claimed: ClaimedStep, why: str) -> StepResult:
    """It is held as it would be for a refused key."""
    result = _not_made(claimed, KeyRefused(reason=not_sent(why)), why)
    return replace(result, key_refused=True, no_account=True)


def _not_made(claimed: ClaimedStep, of_a_send: Outcome, why: str) -> StepResult:
    of_a_lookup = Unknown(_("The lookup failed: %(reason)s", reason=why))
    outcome = of_a_send if claimed.step == Step.SEND else of_a_lookup
    return StepResult(claimed, [(claimed.call.reference, outcome)], free=True)
