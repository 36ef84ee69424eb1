"""The list of users."""

from django.utils.translation import gettext_lazy as _
from django_tables2 import Table

from reconcile.console.lists.tables.base import Column
from reconcile.console.wording.markup import ago


def _tenants(row: dict) -> str:
    if not (row["roles"] or row["user"].is_superuser):
        return "–"
    return str(_("All") if row["tenants"] is None else ", ".join(row["tenants"]) or _("None"))


class UserTable(Table):
    as_cards = True

    name = Column(_("User"), "users/title", "nowrap", names_row=True)
    status = Column(_("Status"), "users/status")
    roles = Column(_("Roles"), lambda row: ", ".join(row["roles"]) or "–", "labelled")
    tenants = Column(_("Tenants"), _tenants, "labelled")
    merchants = Column(
        _("Merchants"), lambda row: ", ".join(map(str, row["user"].merchants.all())) or "–", "labelled"
    )
    email = Column(_("Email"), lambda row: row["user"].email or "–", "nowrap labelled")
    last_login = Column(_("Last sign-in"), lambda row: ago(row["user"].last_login), "labelled")
