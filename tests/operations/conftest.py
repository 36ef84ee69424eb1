import pytest

from operations.providers import Service, mail
from reconcile.core import registry
from tests.browser import browser  # noqa: F401
from tests.operations.bank import bank  # noqa: F401
from tests.operations.shops import Shop
from tests.restores.conftest import command  # noqa: F401
from tests.support import KINDS

QUICK = {"lookup_lag": 0, "deadline": 2, "backoff": 0.05, "attempts": 3, "lookup_after": [0.05, 0.1, 0.2]}


def _forget_what_was_cached(provider):
    for stage in registry.handlers.values():
        stage.__dict__.pop("policy", None)


@pytest.fixture
def set_options(settings):
    """Changes options in OPERATIONS. For a process, pass on `OPERATIONS=settings.OPERATIONS`."""
    settings.OPERATIONS = {}

    def change(**options):
        settings.OPERATIONS = {**settings.OPERATIONS, **options}

    return change


@pytest.fixture
def connect(set_options, new_account):
    """`connect(mail, kind, ...)` points a shipped provider at a new sandbox account, and returns that."""
    before = {}

    def point(provider, kind="looks_up", account=None, **arguments):
        window = 3600 if KINDS[kind]["dedupes"] else None
        made = new_account(**{"dedupes_for": window, "lookup": KINDS[kind]["looks_up"], **(account or {})})
        set_options(**{provider.setting: {"base_url": made.url, "dedupes_for": window, **QUICK, **arguments}})
        before.setdefault(provider, dict(vars(provider)))
        del registry.providers[provider.name]
        Service.__init__(provider, provider.name, provider.setting)
        _forget_what_was_cached(provider)
        return made

    yield point
    for provider, attributes in before.items():
        vars(provider).update(attributes)
        _forget_what_was_cached(provider)


@pytest.fixture
def account(connect):
    return connect(mail)


@pytest.fixture
def shop(clock, account):
    Shop("globex", size=3)
    return Shop()
