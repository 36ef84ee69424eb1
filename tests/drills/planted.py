"""Operations with one mistake each, and sound ones to set beside them."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.request import urlopen

import httpx
import requests
from django.contrib.auth.models import Group
from django.core.mail import send_mail
from django.db import transaction

from reconcile import Absent, Account, Done, LimitExceeded, Operation, Provider
from reconcile.providers.standard_webhooks import StandardWebhooks
from reconcile.testing import Limit, Sample
from tests.support import outcome_of


def send(call):
    return outcome_of(call.http.post("/messages", json={"ref": call.reference}).json())


def find(call):
    found = call.http.get("/messages", params={"ref": call.reference}).json()["messages"]
    return [outcome_of(each) for each in found] or Absent()


async def send_async(call):
    await call.http.post("/searches", json={"ref": "any"}, effect=False)
    return outcome_of((await call.http.post("/messages", json={"ref": call.reference})).json())


async def find_async(call):
    found = (await call.http.get("/messages", params={"ref": call.reference})).json()["messages"]
    return [outcome_of(each) for each in found] or Absent()


async def send_async_with_its_own_retries(call):
    try:
        return await send_async(call)
    except httpx.HTTPError:
        return await send_async(call)


def send_with_a_fresh_key(call):
    headers = {"Idempotency-Key": str(uuid.uuid4())}
    return outcome_of(call.http.post("/messages", json={"ref": call.reference}, headers=headers).json())


def send_with_one_key(call):
    return outcome_of(call.http.post("/messages", json={"ref": "r"}, headers={"Idempotency-Key": "k"}).json())


def send_from_a_thread(call):
    with ThreadPoolExecutor() as pool:
        return pool.submit(send_with_its_own_retries, call).result()


def find_absent_on_error(call):
    try:
        return find(call)
    except httpx.HTTPError:
        return Absent()


def find_under_the_wrong_name(call):
    found = call.http.get("/messages", params={"ref": call.key}).json()["messages"]
    return [outcome_of(each) for each in found] or Absent()


def find_and_hope(call):
    try:
        return find(call)
    except httpx.HTTPError:
        return Done()


def find_with_a_typo(call):
    return call.http.get("/messages", params={"ref": call.reference}).json()["mesages"]


def send_two_things(call):
    call.http.post("/charges", json={"ref": call.reference})
    return send(call)


def out_of_sight(url):
    def send_through_urllib(call):
        with urlopen(f"{url}/messages", json.dumps({"ref": call.reference}).encode(), 30) as reply:
            return outcome_of(json.load(reply))

    return send_through_urllib


def partly_out_of_sight(url, *, in_a_thread=False):
    def send_one_of_two_in_sight(call):
        hidden = out_of_sight(url)
        with ThreadPoolExecutor() as pool:
            pool.submit(hidden, call).result() if in_a_thread else hidden(call)
        return send(call)

    return send_one_of_two_in_sight


def mail(call):
    send_mail("Posted", "", None, ["buyer@example.com"])
    return Done()


def send_and_mail(call):
    mail(call)
    return send(call)


def through_httpx(url):
    return lambda call: outcome_of(httpx.post(f"{url}/messages", json={"ref": call.reference}).json())


def in_atomic(function):
    return lambda call: transaction.atomic(function)(call)


def after_atomic(url):
    def send_once_committed(call):
        with transaction.atomic():
            Group.objects.exists()
        return through_httpx(url)(call)

    return send_once_committed


def calling_out_in_transactions(name, url):
    operation = Operation(name, samples=[{}])

    @operation.stage
    def book(call):
        httpx.post(f"{url}/messages", json={"ref": call.reference})

    @book.on_change
    def tell(change):
        send_mail("Booked", "", None, ["buyer@example.com"])

    return operation


def send_with_its_own_retries(call):
    for _ in range(2):
        try:
            return outcome_of(call.http.post("/messages", json={"ref": call.reference}).json())
        except httpx.HTTPError:
            continue
    raise RuntimeError


def send_and_hope(call):
    with suppress(httpx.HTTPError):
        send(call)
    return Done()


def through_an_sdk(url):
    def send_with_no_timeout_or_permit(call):
        for _ in range(3):
            requests.get(f"{url}/messages", params={"ref": "none"}, timeout=30)
        reply = requests.post(f"{url}/messages", json={"ref": call.reference})
        reply.raise_for_status()
        return outcome_of(reply.json())

    return send_with_no_timeout_or_permit


def declare(name, url, send=send, find=find, samples=({},), team="post", stage=None, **promises):
    options = {"dedupes_for": None, "lookup_lag": 0, "attempts": 2, "lookup_after": [5], **promises}
    operation = Operation(name, team=team, samples=samples)
    made = operation.stage(send, name="post", provider=Provider(name, url, **options), **(stage or {}))
    if find:
        made.lookup(find)
    return operation


def with_webhooks(name, url):
    return declare(name, url, webhook=StandardWebhooks(["c2FtcGxlLXNlY3JldA=="], lambda payload: None))


def with_accounts(name, url):
    """Its tenant has an address and a webhook of its own, and the provider has neither."""
    webhook = StandardWebhooks(["c2FtcGxlLXNlY3JldA=="], lambda payload: None)
    account = Account("acct", base_url=url, webhook=webhook)
    options = {"accounts": {"acme": account}.get, "private_addresses": True, "rate": "1000/s"}
    return declare(name, "", samples=[Sample({}, tenant="acme")], **options)


def with_a_limit(name, *, refuses, megabytes):
    """A local stage that holds as much memory as its input says."""

    def ask(size):
        if refuses and size > megabytes:
            raise LimitExceeded("Too large.")
        operation.start(uuid.uuid4(), {"size": size})

    limit = Limit("its size", lambda: ask(megabytes), lambda: ask(megabytes + 1), memory_mb=60)
    operation = Operation(name, samples=[{"size": 0}, limit])
    operation.stage(lambda call: Done(details={"held": len(b"x" * (call.input["size"] << 20))}), name="hold")
    return operation


def with_books_that_count_each_change(name, url):
    operation = declare(name, url)

    @operation.stages["post"].on_change
    def count(change):
        if change.state in ("unknown", "done"):
            Group.objects.create(name=f"{change.operation_id} {change.state}")

    @operation.check
    def once_each():
        names = [
            each.split()[0]
            for each in Group.objects.filter(name__regex=r"^\d").values_list("name", flat=True)
        ]
        yield from (f"Operation {each} was booked twice." for each in set(names) if names.count(each) > 1)

    return operation
