"""Permissions and tenant limits."""

from typing import Any, TypeVar

from django.core.exceptions import PermissionDenied
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from reconcile.access.refusals import ALLOWED, Refusal
from reconcile.errors import Refused
from reconcile.models.access import AuditEntry, Profile
from reconcile.models.cases import Case, Incident
from reconcile.models.messages import Alert
from reconcile.models.proposals import Item, Proposal

User = Any  # Whatever AUTH_USER_MODEL is.
Rows = TypeVar("Rows", bound=QuerySet[Any, Any])

_LACKS = {
    "view": gettext_lazy("You need a role to use the console."),
    "note": gettext_lazy("Your role cannot write notes."),
    "look_up": gettext_lazy("Your role cannot ask for a lookup."),
    "pause": gettext_lazy("Your role cannot pause or stop work."),
    "resume": gettext_lazy("Your role cannot resume work."),
    "cancel": gettext_lazy("Your role cannot cancel work."),
    "triage": gettext_lazy("Your role cannot work on cases."),
    "assign": gettext_lazy("Your role cannot assign cases to others."),
    "propose": gettext_lazy("Your role cannot propose."),
    "approve": gettext_lazy("Your role cannot approve or reject."),
    "reveal": gettext_lazy("Your role cannot reveal a masked field."),
    "view_logs": gettext_lazy("Your role cannot see tracebacks, paths or error replies."),
    "hand_over": gettext_lazy("Your role cannot change who is on call."),
    "administer": gettext_lazy("Your role cannot manage users."),
}


class Forbidden(Refused, PermissionDenied):
    """Refused because of who is asking, not because of how things stand."""


def require(refusal: Refusal) -> None:
    """Raise the refusal, if it is one."""
    if refusal:
        raise (Forbidden if refusal.forbidden else Refused)(str(refusal))


def name_of(user: User) -> str:
    return str(user.get_username())[:200] if user else ""


def can(user: User, permission: str) -> bool:
    if not (user and user.is_active and hasattr(user, "has_perm")):
        return False
    return user.has_perm(permission if "." in permission else f"reconcile.{permission}")


def can_own(user: User) -> bool:
    """An owner must be able to act on a case, and not only to read it."""
    return can(user, "view") and can(user, "triage")


def profile_of(user: User) -> Profile:
    """Unsaved if the user has none. It is kept on the user object, as Django keeps permissions."""
    if not hasattr(user, "_reconcile_profile"):
        user._reconcile_profile = Profile.objects.filter(user_id=user.pk).first() or Profile(user_id=user.pk)
    return user._reconcile_profile


def tenants_of(user: User) -> list[str] | None:
    """None if the user is not limited."""
    return profile_of(user).tenants if user and user.pk is not None else []


def sees(user: User, tenant: str | None) -> bool:
    """`None` stands for something that reaches every tenant."""
    tenants = tenants_of(user)
    return tenants is None or tenant in tenants


def why_not(user: User, permission: str) -> Refusal:
    if can(user, permission):
        return ALLOWED
    sentence = _LACKS.get(permission) or _("You do not have permission to do this.")
    return Refusal("no_permission", str(sentence), forbidden=True)


def why_not_in(user: User, permission: str, tenant: str | None) -> Refusal:
    if (why := why_not(user, permission)) or sees(user, tenant):
        return why
    if tenant is None:
        sentence = _("This reaches beyond the tenants that you have access to.")
        return Refusal("beyond_tenants", sentence, forbidden=True)
    return Refusal("other_tenant", _("This belongs to a tenant that you have no access to."), forbidden=True)


def scope(user: User, rows: Rows, field: str = "") -> Rows:
    """The rows that the user may see. `field` is the path to the tenant, for models that are not ours."""
    if not can(user, "view"):
        return rows.none()
    tenants = tenants_of(user)
    if tenants is None:
        return rows
    return rows.filter(Q(**{f"{field}__in": tenants}) if field else _within(rows.model, tenants, user))


def _within(model: Any, tenants: list[str], user: User) -> Q:
    theirs = Q(tenant__in=tenants)
    if model is Proposal:
        items = Item.objects.filter(proposal=OuterRef("pk"))
        return theirs | Q(Exists(items), ~Exists(items.exclude(theirs)), tenant=None)
    if model is Incident:
        has_their_case = Exists(Case.objects.filter(theirs, incident=OuterRef("pk")))
        return Q(reason__in=("outage", "key_refused"), account="") | Q(has_their_case)
    if model is Alert:
        of_incidents = Q(incident__in=Incident.objects.filter(_within(Incident, tenants, user)))
        of_proposals = Q(message__proposal__in=Proposal.objects.filter(_within(Proposal, tenants, user)))
        return of_incidents | of_proposals | Q(incident=None, message__proposal=None, user_id=user.pk)
    if model is AuditEntry:
        return theirs | Q(tenant=None, actor_pk=str(user.pk))
    names = {field.name for field in model._meta.fields}
    if "tenant" in names:
        return theirs
    for parent in ("stage", "operation"):
        if parent in names:
            return Q(**{f"{parent}__tenant__in": tenants})
    if "proposal" in names:
        return Q(proposal__in=Proposal.objects.filter(_within(Proposal, tenants, user)))
    raise TypeError(f"{model.__name__} has no tenant. Pass the path to one as `field`.")
