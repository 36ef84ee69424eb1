"""What an expression can stand for. A module or a class is its `Scope`, and None is "not known"."""

import ast
from dataclasses import dataclass
from typing import Any, NamedTuple

from reconcile.review.code.scopes import Scope


class Frame(NamedTuple):
    """A scope as it runs. An inherited method has one frame for each class on which it is called."""

    scope: Scope
    owner: Scope | None = None

    @classmethod
    def of(cls, scope: Scope) -> "Frame":
        owner = scope.parent
        while owner and owner.kind != "class":
            owner = owner.parent
        return cls(scope, owner)

    @property
    def outer(self) -> "Frame":
        """Where its decorators and defaults have their meaning."""
        return Frame.of(self.scope.parent or self.scope)


class Code(NamedTuple):
    """A piece of syntax, with the frame in which its names have their meaning."""

    node: Any
    frame: Frame


@dataclass(frozen=True)
class Instance:
    of: Scope
    after: Scope | None = None  # For `super()`: the class after which a method is sought.


@dataclass(frozen=True)
class Package:
    """A folder of the project's with no `__init__.py`."""

    name: str


@dataclass(frozen=True)
class Library:
    """Something outside the project, by the way to it, such as `requests.Session().post`."""

    name: str
    calls: tuple[Code, ...] = ()  # One for each "()" in the name, where it was seen.
    subclass: Scope | None = None  # The project's class through which it was inherited.


@dataclass(frozen=True)
class Rows:
    """A Django queryset."""

    model: Scope | None
    calls: tuple[ast.Call, ...] = ()
    sliced: bool = False


Value = Scope | Frame | Instance | Package | Library | Rows | None
