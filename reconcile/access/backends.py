"""For a project whose own authentication backends do not read Django's groups."""

from typing import Any

from django.contrib.auth.backends import ModelBackend


class RoleBackend(ModelBackend):
    """It gives people the permissions of their groups, and signs nobody in."""

    def authenticate(self, *args: Any, **credentials: Any) -> None:
        return None

    async def aauthenticate(self, *args: Any, **credentials: Any) -> None:
        return None
