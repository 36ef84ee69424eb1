"""Keys for forms. Each showing has its own, so sending it twice starts the work once."""

import secrets


def new_key(prefix: str) -> str:
    return f"{prefix}-{secrets.token_hex(5)}"
