"""localstripe on loopback. Its own command binds every interface, and keeps its data in a shared file."""

import sys

from aiohttp import web
from localstripe.resources import PaymentIntent, Store, StripeObject
from localstripe.server import app


def list_intents(cls, url, created=None, customer=None, **paging):
    """Two of Stripe's filters that localstripe lacks."""
    found = StripeObject._api_list_all.__func__(cls, url, **paging)
    since = int(created["gte"]) if created else 0
    found._list = [
        each for each in found._list if each.created >= since and customer in (None, each.customer)
    ]
    return found


if __name__ == "__main__":
    Store.dump_to_disk = lambda self: None
    PaymentIntent._api_list_all = classmethod(list_intents)
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), print=None, access_log=None)
