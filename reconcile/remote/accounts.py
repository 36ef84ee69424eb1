"""`accounts` in a TOML declaration. The service holds the credentials, and is told which account to use."""

from collections.abc import Callable

from django.utils.module_loading import import_string

from reconcile.core.definitions import Account
from reconcile.errors import DefinitionError

EACH_TENANT = "tenant"


def declared(text: str) -> Callable[[str], list[Account]]:
    """Either each tenant is an account, or the function at a dotted path says which it has."""
    if text == EACH_TENANT:
        return lambda tenant: [Account(tenant)]
    try:
        function = import_string(text)
    except ImportError as error:
        raise DefinitionError(
            f'accounts is "{EACH_TENANT}", or the dotted path of a function: {error}'
        ) from None
    if not callable(function):
        raise DefinitionError(f"accounts names {text}, which is not a function.")

    def without_credentials(tenant: str) -> list[Account]:
        """A callback goes to the service, which must not be sent the provider's keys."""
        given = function(tenant) or []
        accounts = given if isinstance(given, list | tuple) else [given]
        return [Account(one.id, webhook=one.webhook, live=one.live, secrets=one.secrets) for one in accounts]

    return without_credentials
