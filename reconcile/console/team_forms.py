"""The forms of a team's pages."""

from collections.abc import Iterable
from datetime import datetime, time
from typing import Any

from django import forms
from django.utils import timezone
from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext_lazy as _

from reconcile.access import roles
from reconcile.access.permissions import User, name_of
from reconcile.cases import rotations, teams
from reconcile.cases.shifts import Schedule
from reconcile.console.web import viewer
from reconcile.console.web.forms import EditForm
from reconcile.models.cases import Team


class _Order(forms.SelectMultiple):
    """A numbered menu for each place, which needs no script."""

    use_fieldset = True
    places = 4

    def render(self, name: str, value: Any, attrs: Any = None, renderer: Any = None) -> Any:
        chosen = [*(value or ())]
        chosen += [""] * max(2, self.places - len(chosen))
        menu = forms.Select(choices=[("", "–"), *self.choices])
        menus = (
            (menu.render(name, pk, {"aria-label": _("Person %d") % place}, renderer),)
            for place, pk in enumerate(chosen, 1)
        )
        return format_html('<ol class="order">{}</ol>', format_html_join("", "<li>{}</li>", menus))

    def value_from_datadict(self, data: Any, files: Any, name: str) -> list[str]:
        return [pk for pk in data.getlist(name) if pk]


class RotationForm(EditForm, forms.Form):
    people = forms.MultipleChoiceField(
        label=_("People, in order"),
        widget=_Order,
        help_text=_("After the last, it starts again. Someone may have several places."),
    )
    days = forms.IntegerField(label=_("Days in a shift"), min_value=1, max_value=rotations.LONGEST_SHIFT)
    first_day = forms.DateField(
        label=_("The first person’s shift begins on"), widget=forms.DateInput({"type": "date"}, "%Y-%m-%d")
    )
    changes_at = forms.TimeField(
        label=_("Shifts change at"), widget=forms.TimeInput({"type": "time"}, "%H:%M")
    )
    time_zone = forms.ChoiceField(
        label=_("Time zone"),
        choices=lambda: [(name, name) for name in sorted(viewer.zone_names())],
        help_text=_("Shifts keep to this zone’s clock when daylight saving begins or ends."),
    )
    move_cases = forms.BooleanField(
        label=_("Move open cases at each change of shift"),
        required=False,
        help_text=_(
            "A case stays with whoever took it, was given it with “Assign”, "
            "or got it as the escalation contact."
        ),
    )

    def __init__(self, team: Team, schedule: Schedule | None, now: datetime, data: Any) -> None:
        able = set(roles.people())
        members = [member for member in teams.members(team) if member in able]
        if schedule:
            # From the present shift, so that a change to the list leaves that shift as it is.
            turn = max(schedule.turn_at(now), 0)
            order = list(filter(None, schedule.in_order_from(turn)))
            kept = ("days", "changes_at", "time_zone", "move_cases")
            initial = {name: getattr(schedule.rotation, name) for name in kept}
            initial["first_day"] = schedule.day_of(turn)
        else:
            order = sorted(members, key=lambda member: member != team.on_call)
            initial = {"days": 7, "changes_at": time(9), "move_cases": True}
            initial |= {
                "time_zone": timezone.get_current_timezone_name(),
                "first_day": timezone.localdate(now),
            }
        super().__init__(data, initial={**initial, "people": [str(person.pk) for person in order]})
        self.known = {str(person.pk): person for person in sorted({*able, *order}, key=name_of)}
        people: Any = self.fields["people"]
        unable = _("%(name)s (cannot work on cases)")
        people.choices = [
            (pk, name_of(person) if person in able else unable % {"name": name_of(person)})
            for pk, person in self.known.items()
        ]
        people.widget.places = max(len(members), _Order.places)

    def clean_people(self) -> list[User]:
        return [self.known[pk] for pk in self.cleaned_data["people"]]


def _moment(label: Any) -> forms.DateTimeField:
    return forms.DateTimeField(label=label, widget=forms.DateTimeInput({"type": "datetime-local"}))


class OverrideForm(forms.Form):
    """Its times are read in the zone that is in force, which must be the team's."""

    person = forms.ChoiceField(label=_("Who stands in"))
    starts_at = _moment(_("From"))
    ends_at = _moment(_("Until"))

    def __init__(self, people: Iterable[User], data: Any) -> None:
        super().__init__(data)
        self.known = {str(person.pk): person for person in people}
        person: Any = self.fields["person"]
        person.choices = [("", _("Choose a person")), *((pk, name_of(one)) for pk, one in self.known.items())]

    def clean_person(self) -> User:
        return self.known[self.cleaned_data["person"]]
