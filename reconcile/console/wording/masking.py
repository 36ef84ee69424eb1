"""How the console prints masked data. What is hidden is decided in `access.masking`."""

import json
from typing import Any

from reconcile.access import masking

HIDDEN = "••••••"  # It needs no translation.


class Mask(masking.Mask):
    hidden = HIDDEN

    def fields(self, value: Any) -> list[tuple[str, str]]:
        """The names and printable values of a JSON object."""
        masked = self.json(value if isinstance(value, dict) else {"": value})
        return [(name, printable(item)) for name, item in masked.items()]


def printable(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
