from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class About:
    """An adapter's words in the manual's matrix. The rest of its column is read from the adapter itself."""

    lookup: str
    webhook: str = "none"
    live_key: str
    tested_on: str
