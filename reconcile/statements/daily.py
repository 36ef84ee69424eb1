"""Each day's statement is fetched from the providers that declare how, and matched without a person."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from datetime import UTC, date, datetime, time, timedelta

from django.db import transaction

from reconcile import Absent, Account, Done, Operation, Provider, Retry, conf
from reconcile.cases import findings, routing
from reconcile.core import redaction, registry
from reconcile.core.calls import Call
from reconcile.core.definitions.accounts import is_unknown, key_of
from reconcile.core.identity import digest_of
from reconcile.core.reasons import _
from reconcile.core.redaction import describe_error
from reconcile.db import clock
from reconcile.engine import accounts
from reconcile.engine.capacity import pauses
from reconcile.errors import InvalidInput, LimitExceeded, ReconcileError
from reconcile.models import Attempt, Stage
from reconcile.models.statements import Statement
from reconcile.outcomes import Outcome
from reconcile.statements import approval, jobs

State = Statement.State
ACTOR = "Reconcile"
DAY = timedelta(days=1)
RETRY_AFTER = timedelta(minutes=30)
BLOCK = 2**20

operation = Operation("reconcile.fetch_statement", lane="bulk", internal=True)


class NotFetched(ReconcileError):
    """The provider's `statement` function raised an error."""


def _obstacle(provider: Provider | None) -> str:
    if provider is None or provider.statement is None:
        return "does not declare how to fetch a statement"
    return "is live, and this is not production" if provider.live and not conf.options().production else ""


def start_due() -> None:
    """A provider's day is one operation, so it is fetched once however many workers ask."""
    options = conf.statements()
    providers = [name for name, provider in registry.providers.items() if not _obstacle(provider)]
    if not providers or not options.fetch_days:
        return
    last = (clock.now() - timedelta(seconds=options.edge + options.fetch_after)).astimezone(UTC).date() - DAY
    days = [last - back * DAY for back in reversed(range(options.fetch_days))]
    for name in providers:
        if registry.providers[name].accounts:
            _start_by_account(name, days)
            continue
        work = (
            Stage.objects.filter(provider=name).order_by("id").values_list("operation__created_at", flat=True)
        )
        first = None if pauses.is_paused(pauses.Scope.PROVIDER, name) else work.first()
        operation.start_many(
            {"key": f"{name}/{day}", "input": {"provider": name, "day": day.isoformat()}}
            for day in days
            if first and first.astimezone(UTC).date() <= day
        )


def _start_by_account(name: str, days: list[date]) -> None:
    """Each account's own statement, for the days on which something was sent to it."""
    paused = pauses.Pauses.load()
    for day in days if not paused.of_provider(name) else ():
        midnight = datetime.combine(day, time(), UTC)
        sends = Attempt.objects.filter(stage__provider=name, started_at__range=(midnight, midnight + DAY))
        operation.start_many(
            {
                "key": f"{name}/{digest_of(account)}/{day}",
                "input": {"provider": name, "account": account, "day": day.isoformat()},
            }
            for account in sends.values_list("stage__account", flat=True).distinct()
            if account and not is_unknown(account) and not paused.of_account(key_of(name, account))
        )


@operation.stage(
    description="Fetch and match a day's statement", atomic=False, deadline=jobs.deadline(), attempts=8
)
def fetch_and_match(call: Call) -> Outcome:
    try:
        day, account = date.fromisoformat(call.input["day"]), call.input.get("account", "")
        statement = fetch(call.input["provider"], day, call, account)
    except NotFetched as error:
        reason = _("The statement could not be fetched: %(error)s", error=str(error))
        return Retry(after=RETRY_AFTER, reason=reason)
    return Done(details={"statement": statement.id})


@fetch_and_match.lookup
def find(call: Call) -> Outcome:
    """`_conclude` sets `job`, so a statement without one was left by an attempt that died."""
    concluded = Statement.objects.filter(provider=call.input["provider"], day=call.input["day"])
    concluded = concluded.filter(account=call.input.get("account", ""))
    return (
        Done() if concluded.exclude(state__in=[State.RECEIVING, State.MATCHING]).exclude(job="") else Absent()
    )


def fetch(provider_name: str, day: date, call: Call | None = None, account_id: str = "") -> Statement:
    """It reaches `EDGE` past each end of the day, so that every stage of the day is expected in it.

    It begins another `EDGE` earlier, for a stage whose send began before midnight and ended after it.
    """
    from reconcile.statements import previews, storage

    def in_time() -> None:
        if call and call.time_left <= 0:
            raise LimitExceeded('Fetching took longer than RECONCILE["STATEMENTS"]["DEADLINE"].', "DEADLINE")

    provider = registry.providers.get(provider_name)
    if why := _obstacle(provider):
        raise InvalidInput(f"The provider {provider_name!r} {why}.")
    assert provider is not None
    midnight, edge = datetime.combine(day, time(), UTC), timedelta(seconds=conf.statements().edge)
    start, end = midnight - 2 * edge, midnight + DAY + edge
    if end > clock.now():
        raise InvalidInput(f"The statement of {day} is not complete until {end:%Y-%m-%d %H:%M} UTC.")
    account, tenants = _account(provider, account_id), accounts.tenants_of(provider_name, account_id)
    about = {"provider": provider_name, "day": day, "period_start": start, "period_end": end}
    about |= {"account": account_id, "tenant": tenants[0] if len(tenants) == 1 else ""}
    _delete_unfinished(provider_name, account_id, day)
    name = " ".join(filter(None, [provider_name, account_id[:120], str(day)]))
    statement = Statement.objects.create(
        name=name, created_by=ACTOR, created_at=clock.now(), has_file=True, **about
    )
    with closing(_download(provider, account, start, end)) as blocks:
        for number, block in enumerate(blocks):
            in_time()
            storage.put(statement, storage.FILE, number, block)
            statement.size += len(block)
            if statement.size > conf.statements().max_bytes:
                statement.has_file = False  # With a higher limit, what was kept would pass for all of it.
                break  # The reader says that it is too large.
    statement.state = State.MATCHING
    statement.save()
    previews.match(statement.id, in_time)
    return _conclude(statement.id)


def _account(provider: Provider, account_id: str) -> Account:
    if bool(provider.accounts) != bool(account_id):
        has = "has an account for each tenant, so name one" if provider.accounts else "has only one account"
        raise InvalidInput(f"The provider {provider.name!r} {has}.")
    try:
        with redaction.scoped([]):
            account = accounts.find(provider, account_id) if account_id else provider.default_account
    except Exception as error:
        raise NotFetched(describe_error(error)) from error
    if account is None:
        raise NotFetched(f"No tenant that has had work has the account {account_id!r}.")
    if account.live and not conf.options().production:
        raise NotFetched("The account is live, and this is not production.")
    return account


def _delete_unfinished(provider: str, account: str, day: date) -> None:
    """What an attempt that died has left."""
    unfinished = [State.RECEIVING, State.MATCHING, State.PREVIEW, State.STOPPED]
    of_the_day = Statement.objects.filter(provider=provider, account=account, day=day)
    of_the_day.filter(state__in=unfinished, job="", run__lte=1).delete()


def _download(
    provider: Provider, account: Account, start: datetime, end: datetime
) -> Generator[bytes, None, None]:
    from reconcile.providers import direct

    assert provider.statement is not None
    with direct.asking(provider, account=account) as asking:
        try:
            yield from _blocks(provider.statement(asking, start, end))
        except (
            Exception
        ) as error:  # It is the host's code, and a report that is not ready may raise anything.
            raise NotFetched(describe_error(error)) from error


def _blocks(file: str | bytes | Iterable[str | bytes]) -> Iterator[bytes]:
    block = bytearray()
    for piece in [file] if isinstance(file, str | bytes) else file:
        block += piece.encode() if isinstance(piece, str) else piece
        while len(block) >= BLOCK:
            yield bytes(block[:BLOCK])
            del block[:BLOCK]
    yield bytes(block)


@transaction.atomic
def _conclude(statement_id: int) -> Statement:
    from reconcile.statements import plans, service

    statement = Statement.objects.select_for_update().get(id=statement_id)
    if statement.state not in (State.PREVIEW, State.STOPPED):  # A person has taken it over.
        return statement
    statement.job = f"{statement.provider}/{statement.day}"
    is_read = statement.state == State.PREVIEW
    has_news = is_read and statement.summary["plan"]["parts"]
    if is_read and not has_news and all(total["ties_out"] for total in statement.summary["totals"].values()):
        plans.finish(statement, State.AGREED)
        statement.save()
        return statement
    statement.save()
    if has_news and (proposal := approval.open_proposal(statement)):
        same_day = Statement.objects.filter(
            provider=statement.provider, account=statement.account, day=statement.day
        )
        if earlier := same_day.filter(id=proposal.params["statement"]).first():
            statement.delete()  # The same differences already wait for a person.
            return earlier
    elif has_news:
        service.apply(ACTOR, statement, statement.digest, as_draft=True)
    about = {"provider": key_of(statement.provider, statement.account or None), "day": statement.day}
    if has_news:
        summary = _("The statement of %(provider)s for %(day)s differs from our records.", **about)
    elif is_read:
        summary = _("The statement of %(provider)s for %(day)s does not add up.", **about)
    else:
        summary = _("The statement of %(provider)s for %(day)s could not be read.", **about)
    team, details = routing.team_of_provider(statement.provider), {"statement": statement.id}
    key = approval.case_key(statement)
    findings.open_many(
        [
            findings.Finding(
                key,
                "statement_waits",
                summary,
                statement.tenant,
                team=team,
                provider=statement.provider,
                details=details,
            )
        ]
    )
    return statement
