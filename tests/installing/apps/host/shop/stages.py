import os

from reconcile import Absent, Done, Operation, Provider

mailer = Provider(
    "mailer", os.environ["MAILER_URL"], dedupes_for=None, lookup_lag=0, deadline=3, lookup_after=[0.1, 0.5]
)
receipt = Operation("receipt", team="shop")


@receipt.stage(provider=mailer)
def notify(call):
    return Done(
        provider_ref=call.http.post("/messages", json={"ref": call.reference, "to": call.key}).json()["id"]
    )


@notify.lookup
def find(call):
    found = call.http.get("/messages", params={"ref": call.reference}).json()["messages"]
    return [Done(provider_ref=each["id"]) for each in found] or Absent()
