import re

from reconcile.errors import DefinitionError

_NAME = re.compile(r"\w[\w.-]{0,59}", re.ASCII)


def checked_name(name: str, what: str) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise DefinitionError(
            f"{what}'s name is 1 to 60 letters, digits, dots, dashes or underscores, not {name!r}."
        )
    return name
