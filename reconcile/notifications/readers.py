"""Who hears of a team's message, what each person may read, and what they want by mail."""

from collections.abc import Iterator

from django.contrib.auth import get_user_model
from django.db.models import Min, Q, QuerySet
from django.utils.translation import gettext_lazy as _

from reconcile import conf
from reconcile.access import permissions, roles
from reconcile.access.permissions import User, scope
from reconcile.cases import controls, escalation, outbox, routing, teams
from reconcile.cases.wording import reasons_of
from reconcile.db import clock
from reconcile.models import Pause
from reconcile.models.cases import Case, Incident, Note, count_cases
from reconcile.models.console import Preference
from reconcile.models.messages import ASKING_FOR_APPROVAL, INCIDENT_NEWS, Kind, Message
from reconcile.models.proposals import Proposal
from reconcile.proposals import approvals

# What a person can turn off by mail. The inbox gets everything.
TOPICS = {
    "owner": (
        _("A case or incident becomes mine other than by a missed deadline, or grows"),
        (Kind.OPENED, Kind.GROWN, Kind.ASSIGNED),
    ),
    "deadline": (_("A deadline passes or an incident escalates, even if it becomes mine"), (Kind.ESCALATED,)),
    "resolved": (_("An incident that I was mailed about is resolved"), (Kind.RESOLVED,)),
    "approver": (_("A proposal waits for my approval"), ASKING_FOR_APPROVAL),
    "proposer": (_("My proposal is approved, or ends"), (Kind.APPROVED, Kind.ENDED)),
    "mention": (_("I am named in a note that I may read"), (Kind.MENTIONED,)),
    "hold": (
        _(
            "While I am on call, a restore holds calls, or someone else uses the console to pause "
            "a provider, an account or all operations of one name that my team uses"
        ),
        (Kind.PAUSED, Kind.HELD),
    ),
}


def inbox(user: User) -> QuerySet[Message]:
    """Their messages, as far as their role and tenants now allow."""
    found = Message.objects.filter(user_id=user.pk)
    if not permissions.can(user, "view"):
        return found.none()
    if not permissions.sees(user, None):
        for name, model in (("incident", Incident), ("case", Case), ("proposal", Proposal), ("note", Note)):
            found = found.filter(Q(**{name: None}) | Q(**{f"{name}__in": scope(user, model.objects.all())}))
    return found


def unread(user: User) -> QuerySet[Message]:
    """Those that still matter. A request for an approval stops counting once they have given theirs."""
    found = inbox(user).filter(read_at=None).current()  # type: ignore[attr-defined]
    return found.exclude(kind__in=ASKING_FOR_APPROVAL, proposal__in=_approved_by(user))


def _approved_by(user: User) -> QuerySet[Proposal]:
    return Proposal.objects.filter(state=Proposal.State.PENDING, approvals__approver_id=user.pk)


def of(message: Message) -> set[User]:
    """The people whom a team's message concerns."""
    if message.proposal:
        return {
            user for user in roles.people("approve") if not approvals.why_not_approve(user, message.proposal)
        }
    if message.incident:
        incidents = Incident.objects.filter(id=message.incident.id)
        concerned = set(_of_incident(message.kind, message.incident))
        return {user for user in concerned if user and scope(user, incidents).exists()}
    if message.kind == Kind.RESUMED:
        return set()
    names = {message.team, *(team.name for team in teams.all_teams() if message.kind == Kind.HELD)}
    router = routing.Router()
    kind, target = message.details.get("scope"), message.details.get("target", "")
    if kind in (Pause.Scope.PROVIDER, Pause.Scope.ACCOUNT):
        names |= set(map(routing.team_name, routing.teams_calling(target.partition("/")[0])))
    # One who is limited to some tenants hears too, beside whoever stands in for the rest.
    on_call = (router.team(name).on_call for name in names)
    told = {user for user in on_call if user and _may_know_of_the_pause(user, kind, target)}
    told |= {router.route(name, None)[0] for name in names}
    return {user for user in told if user and permissions.name_of(user) != message.actor}


def _may_know_of_the_pause(user: User, kind: str | None, target: str) -> bool:
    if kind == Pause.Scope.ACCOUNT:
        return not controls.why_not_pause(user, kind, target)
    return permissions.can(user, "view")


def _of_incident(kind: str, incident: Incident) -> Iterator[User]:
    users = get_user_model()._default_manager
    if kind == Kind.RESOLVED:
        # The first release kept no messages, and its alerts went to the owner.
        told: list[User] = list(users.filter(pk__in=outbox.about(incident).values("user_id")))
        yield from told or [incident.owner]
        return
    yield from users.filter(pk__in=incident.cases.open().values("owner_id"))
    if incident.breaker_open or incident.claimed or not incident.cases.exists():
        yield incident.owner
    router = routing.Router()
    if incident.holds_calls or kind == Kind.ESCALATED:
        yield router.route(incident.team, None)[0]
    if kind == Kind.ESCALATED:
        yield router.team(incident.team).escalate_to
        yield from escalation.contacts_of(incident.cases.overdue(clock.now()), router)


def measure(message: Message) -> None:
    """Give an incident's news the facts as they now stand for its reader. It saves nothing."""
    if message.incident and message.kind == Kind.ASSIGNED:
        message.details.setdefault("reasons", reasons_of(message.incident))
    if not ((incident := message.incident) and message.kind in INCIDENT_NEWS):
        return
    cases = scope(message.user, incident.cases.open()) if message.user else incident.cases.open()
    yours = count_cases(Q(owner_id=message.user_id))
    counts = cases.aggregate(all=count_cases(), yours=yours, due=Min("deadline"))
    deadlines = filter(None, [counts["due"], incident.breaker_open and incident.deadline])
    message.count = counts["all"]
    message.details = {
        "yours": counts["yours"] if message.user else 0,
        "held": incident.holds_calls,
        "reasons": reasons_of(incident),
        "team": incident.team,
        "late": any(deadline <= clock.now() for deadline in deadlines),
    }


def address_of(user: User) -> str:
    return (getattr(user, user.get_email_field_name(), "") or "").strip()


def gets_team_mail(user: User) -> bool:
    """Whether their address is in an EMAIL_TO, which takes no notice of their choices."""
    listed = {address.casefold() for addresses in conf.alerts().every("EMAIL_TO") for address in addresses}
    return address_of(user).casefold() in listed


def wants_by_mail(user: User, kind: str) -> bool:
    muted = _preference(user).muted
    return not any(kind in kinds for topic, (_label, kinds) in TOPICS.items() if topic in muted)


def language_of(user: User, team: str) -> str:
    """Their choice, or else their browser's when they last came, or else their team's."""
    own = user and (permissions.profile_of(user).language or _preference(user).browser_language)
    return own or conf.alerts().language_of("" if user else team)


def _preference(user: User) -> Preference:
    return Preference.objects.filter(user_id=user.pk).first() or Preference()
