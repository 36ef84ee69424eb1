"""Routes each request to its account: the provider API, the statement, or the control API."""

import inspect
import json
import re
from pathlib import Path

from reconcile.testing.sandbox.account import AccountState, checked_settings
from reconcile.testing.sandbox.exchange import Exchange
from reconcile.testing.sandbox.wire import Connection, Reply, Request

ACCOUNT_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,199}")


class Server:
    def __init__(self, data: Path) -> None:
        self.data = data
        self.accounts = {path.stem: AccountState(path) for path in data.glob("*.jsonl")}

    async def handle(self, request: Request, connection: Connection) -> None:
        path, _, query = request.target.partition("?")
        name, _, rest = path.strip("/").partition("/")
        account = self.accounts.get(name)
        if "origin" in request.headers:
            connection.send(Reply.error(403, "forbidden", "The sandbox does not answer web pages."))
        elif rest == "_control/open" or (account and rest.startswith("_control/")):
            connection.send(await self._control(name, rest.removeprefix("_control/"), request))
        elif account is None:
            connection.send(Reply.error(404, "no_account", f"The sandbox has no account {name!r}."))
        elif rest == "statement.csv":
            statement = account.do_statement().encode()
            connection.send(Reply(200, statement, content_type="text/csv; charset=utf-8"))
        elif not rest:
            connection.send(Reply.error(404, "not_found", "Name a kind of object, such as /messages."))
        else:
            await Exchange(account, rest, query, request, connection).run()

    async def _control(self, name: str, action: str, request: Request) -> Reply:
        if request.method != "POST":
            return Reply.error(405, "not_supported", "The control API takes POST alone.")
        try:
            arguments = json.loads(request.body or b"{}")
            if action == "open":
                action, arguments = "configure", checked_settings(dict(arguments))
                self._open(name)
            method = getattr(self.accounts[name], f"do_{action}", None)
            if method is None:
                return Reply.error(404, "not_found", f"There is no action {action!r}.")
            result = method(**arguments)
            return Reply.of(200, await result if inspect.isawaitable(result) else result)
        except (TypeError, ValueError) as error:
            return Reply.error(400, "invalid_request", str(error))

    def _open(self, name: str) -> None:
        if not ACCOUNT_NAME.fullmatch(name):
            raise ValueError(f"An account's name is letters, digits, '_', '.' and '-', not {name!r}.")
        if name not in self.accounts:
            self.accounts[name] = AccountState(self.data / f"{name}.jsonl")
