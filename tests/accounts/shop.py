"""A host whose tenants each have an account at the bank."""

from reconcile import Absent, Accepted, Account, Done, Operation, Provider

# What differs from the usual, by tenant: arguments of `account`, a list of them, None, or a function.
tenants = {}


def account(id, key="", **more):
    return Account(id, headers={"Authorization": f"Bearer {key or f'key-of-{id}'}"}, **more)


def account_of(tenant):
    given = tenants.get(tenant, {})
    given = given() if callable(given) else given
    if isinstance(given, list):
        return [account(**one) for one in given]
    return None if given is None else account(**{"id": tenant, **given})


def declare(url, special=None, accepted=False, stages=("pay",), name="payment", **options):
    tenants.clear()
    tenants.update(special or {})
    usual = {"dedupes_for": None, "lookup_lag": 0, "backoff": 0.05, "lookup_after": [1, 2, 3]}
    bank = Provider("bank", url, **{"accounts": account_of, "private_addresses": True, **usual, **options})
    payment = Operation(name)

    def pay(call):
        reply = call.http.post("/payments", json={"ref": call.reference}).json()
        return (Accepted if accepted else Done)(provider_ref=reply["id"], details=reply)

    def find(call):
        found = call.http.get("/payments", params={"ref": call.reference}).json()["found"]
        return (Accepted if accepted else Done)() if found else Absent()

    for index, stage in enumerate(stages):
        payment.stage(pay, provider=bank, name=stage, after=stages[:index][-1:]).lookup(find)
    return payment


def start(payment, tenant, count, lane="interactive", first=0):
    payment.start_many(({"key": n} for n in range(first, first + count)), tenant=tenant, lane=lane)
