"""The project's settings, as far as their files spell them out."""

import ast
import re
from pathlib import Path
from typing import Any

from reconcile.review.code import constants
from reconcile.review.code.names import Names
from reconcile.review.code.scopes import Scope
from reconcile.review.code.syntax import inside, last_name
from reconcile.review.code.values import Code, Frame

_HOLDS_SETTINGS = re.compile(r"settings|celery|^conf(ig)?$")
_SURE_SIGNS = {"INSTALLED_APPS", "DATABASES", "Q_CLUSTER"}
_NOT_FOR_PRODUCTION = re.compile(
    r"(?<![a-z])(dev|develop|development|local|test|tests|testing|ci|docs)(?![a-z])"
)
_NESTING = 3


class Settings:
    """Each is named by its path, such as `Q_CLUSTER.retry`. Celery's have their lower-case names."""

    def __init__(self, names: Names, root: Path | None = None) -> None:
        self._names = names
        self._found: dict[str, Code] = {}
        self._unclear: set[str] = set()  # Given different values in different places.
        modules = [each for each in names.project.modules.values() if root and _has_settings(each, root)]
        scopes = [scope for module in modules for scope in module.with_descendants()]
        scopes = [each for each in scopes if not _NOT_FOR_PRODUCTION.search(each.name.lower())] or scopes
        for scope in sorted(scopes, key=lambda scope: "prod" in scope.name.lower()):
            self._read(scope)
        self.has_admin = _has_admin([module.node for module in modules])

    def code(self, name: str) -> Code | None:
        return self._found.get(name)

    def names(self) -> list[str]:
        return list(self._found)

    def get(self, name: str, default: Any = constants.UNKNOWN) -> Any:
        if name in self._unclear:
            return constants.UNKNOWN
        if name in self._found:
            return constants.literal(self._names, self._found[name])
        holder = self._found.get(name.rpartition(".")[0])
        return constants.UNKNOWN if holder and not self._is_written_out(holder) else default

    def _is_written_out(self, code: Code) -> bool:
        node = constants.written_out(self._names, code).node
        return all(node.keys) if isinstance(node, ast.Dict) else last_name(node) == "dict"

    def _read(self, scope: Scope) -> None:
        frame = Frame(scope)
        for name, bindings in scope.bindings.items() if scope.kind != "function" else ():
            values = [Code(each.source, frame) for each in bindings if each.how == "assigned"]
            for value in values:
                self._note(name, value)
            if len({repr(constants.literal(self._names, value)) for value in values}) > 1:
                self._unclear.add(_plain(name))
        for store in scope.stores:
            self._note(_path_of(store.targets[0]), Code(store.value, frame))
        for call, _ in scope.calls:
            if isinstance(call.func, ast.Attribute) and call.func.attr == "update":
                for given in (call, *call.args):
                    self._note_entries(_path_of(call.func.value), Code(given, frame))
            elif last_name(call) == "Celery":
                self._note_entries("", Code(call, frame))

    def _note(self, name: str, code: Code) -> None:
        self._found[_plain(name)] = code
        self._unclear.discard(_plain(name))
        if name.count(".") < _NESTING:
            self._note_entries(name, code)

    def _note_entries(self, holder: str, code: Code) -> None:
        for key, value in constants.entries(self._names, code).items():
            self._note(f"{holder}.{key}" if holder else key, value)


def _has_admin(modules: list[ast.Module]) -> bool:
    """An admin that is installed only under a condition is taken to be off."""
    named = {
        each for each in inside(modules, ast.Constant) if str(each.value).startswith("django.contrib.admin")
    }
    return not named or bool(named - set(inside(list(inside(modules, ast.If)), ast.Constant)))


def _has_settings(module: Scope, root: Path) -> bool:
    parts = module.path.relative_to(root).with_suffix("").parts[-2:]
    makes_celery = any(last_name(call) == "Celery" for call, _ in module.calls)
    return (
        makes_celery or any(map(_HOLDS_SETTINGS.search, parts)) or not _SURE_SIGNS.isdisjoint(module.bindings)
    )


def _path_of(target: ast.expr) -> str:
    """`DATABASES.default` for `DATABASES["default"]`, and `x` for Celery's `app.conf.x`."""
    match target:
        case ast.Subscript(slice=ast.Constant(value=str(key))) | ast.Attribute(attr=key) if key != "conf":
            return f"{_path_of(target.value)}.{key}".lstrip(".")
    return getattr(target, "id", "")


_CELERY_SPELLINGS = {"acks_late": "task_acks_late", "broker": "broker_url", "app.Task": "task_cls"}


def _plain(name: str) -> str:
    if name.startswith(("CELERY_", "CELERYD_", "BROKER_")):
        name = name.removeprefix("CELERY_").removeprefix("CELERYD_").lower()
    return _CELERY_SPELLINGS.get(name, name)
