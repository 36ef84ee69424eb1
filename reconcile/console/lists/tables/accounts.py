"""The list of tenants' accounts."""

from django.utils.translation import gettext_lazy as _
from django_tables2 import Table

from reconcile.console.lists.tables.base import Column


class AccountTable(Table):
    """Each record is a `Standing` and the offer to pause it."""

    as_cards = True

    account = Column(_("Account"), "accounts/title", "main", names_row=True)
    tenants = Column(_("Tenant"), lambda record: ", ".join(record[0].tenants) or "–", "clip labelled")
    health = Column(_("Health"), "accounts/health", "main")
    action = Column(_("Action"), "accounts/pause", "small", hide_label=True)
