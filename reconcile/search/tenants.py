"""Which tenant a person means by what they typed."""

from django.utils.translation import gettext as _

from reconcile import conf
from reconcile.errors import InvalidInput
from reconcile.models.derived import TenantName
from reconcile.search import index, text

MOST_NAMED = 5


def known(within: list[str] | None) -> tuple[list[str], bool]:
    """The tenants to choose from, and whether those are all."""
    if within is not None:
        return sorted(filter(None, within)), True
    cap = conf.console().max_scan
    unread = index.OPERATIONS.unread(index.OPERATIONS.bookmark()).order_by("-id")
    newest = list(unread.values_list("tenant", flat=True)[: cap + 1])
    return sorted({*TenantName.objects.values_list("name", flat=True), *newest} - {""}), len(newest) <= cap


def meant_by(typed: str, within: list[str] | None) -> str:
    """Always one tenant, so that a filter never widens what is then cancelled. Refuses to guess."""
    (names, are_all), wanted = known(within), text.folded(typed)
    if typed in names or not wanted or not are_all:
        return typed
    folded = {name: text.folded(name) for name in names}
    alike = [name for name in names if folded[name] == wanted]
    found = alike or [name for name in names if wanted in folded[name]]
    if len(found) > 1:
        listed = ", ".join(found[:MOST_NAMED]) + ("…" if len(found) > MOST_NAMED else "")
        raise InvalidInput(_("Several tenants match. Choose one: %s") % listed)
    return found[0] if found else typed
