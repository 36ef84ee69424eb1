"""Search within what a person may see, and the words for why each result matched."""

from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from reconcile.access.permissions import User, scope, tenants_of
from reconcile.console.web.links import url
from reconcile.models import OperationRecord
from reconcile.search import finding
from reconcile.search.matching import How, Match
from reconcile.search.text import folded
from reconcile.search.values import Field

FEW, MANY = 20, 200

_FIELDS = {
    Field.KEY: _("Key"),
    Field.ID: _("Operation’s id"),
    Field.REFERENCE: _("Reference"),
    Field.PROVIDER_REF: _("Provider’s id"),
    Field.EARLIER_ID: _("Earlier reference or id"),
    Field.REQUEST_ID: _("Request id"),
    Field.LINK: _("Link"),
    Field.RECIPIENT: _("Recipient"),
    Field.EARLIER_RECIPIENT: _("Recipient before a correction"),
    Field.ADDRESS: _("Email address"),
    Field.FILE: _("File’s name"),
    Field.SUBJECT: _("Its subject"),
    Field.BATCH: _("Batch"),
}
_HOW = {
    How.WHOLE: _("%s matches"),
    How.WORD: _("%s matches in part"),
    How.START: _("%s starts with it"),
    How.PART: _("%s matches in part"),
    How.WITHIN: _("%s is in your text"),
}
# Pages that are about something other than one operation. Each checks for itself who may see it.
_OWN_PAGES = ("case", "incident", "proposal", "statement", "team")


def find(user: User, text: str, tenant: str = "", most: int = FEW) -> finding.Found:
    among = scope(user, OperationRecord.objects.all())
    return finding.find(text, among, finding.narrowed(tenants_of(user), tenant or None), most)


def why(match: Match) -> str:
    if match.field != Field.PAGE:
        return _HOW[match.how] % _FIELDS[match.field]
    if match.how == How.WHOLE:
        return gettext("The linked page is about it")
    return gettext("The link has the same id, and may be to another site")


def only_page(found: finding.Found, text: str) -> str:
    """Where to go straight away. A bare number is too often a part of something else to outweigh that."""
    for page in found.pages[:1]:
        if page.is_of_this_site and page.route in _OWN_PAGES:
            return url(page.route, page.id)
    whole = [pk for pk, match in found.matches.items() if match.how == How.WHOLE]
    has_rivals = len(found.matches) > 1 and folded(text).isdecimal()
    return url("operation", *whole) if len(whole) == 1 and not has_rivals else ""
