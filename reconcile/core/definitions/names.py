import re

from reconcile.errors import DefinitionError

# Of an operation that is named by a dotted path. With one stage and a provider, it fits `Stage.handler`.
LONGEST_PATH = 130
_NAME = re.compile(r"\w[\w.-]*", re.ASCII)


def checked_name(name: str, what: str, longest: int = 60) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name) or len(name) > longest:
        raise DefinitionError(
            f"{what}'s name is 1 to {longest} letters, digits, dots, dashes or underscores, not {name!r}."
        )
    return name
