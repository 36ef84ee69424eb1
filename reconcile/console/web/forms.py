"""What the console's forms share."""

from typing import Any

from django import forms
from django.utils.crypto import salted_hmac
from django.utils.translation import gettext as _


class LongText(forms.CharField):
    """A browser counts a line break as one character, and then sends it as two."""

    def __init__(self, rows: int = 2, **options: Any) -> None:
        super().__init__(widget=forms.Textarea({"rows": rows}), **options)

    def to_python(self, value: Any) -> str:
        return (super().to_python(value) or "").replace("\r\n", "\n")


class Names(LongText):
    """One on each line. They are read as they are stored, so that the same names are no change."""

    def to_python(self, value: Any) -> str:
        return "\n".join(sorted({line.strip() for line in super().to_python(value).splitlines()} - {""}))


class EditForm(forms.BaseForm):
    """It is refused if its record has changed since it was shown, which `parts/seen.html` tells it.

    It comes back with the present values in the fields that changed, and with what was typed in the others.
    Hold the record's lock from reading it until saving it.
    """

    def as_seen(self) -> str:
        return " ".join(f"{name}:{self._digest(name)}" for name in self.fields)

    def _stored(self, name: str) -> Any:
        field = self.fields[name]
        return field.prepare_value(self.get_initial_for_field(field, name))

    def _digest(self, name: str) -> str:
        return salted_hmac(__name__, str(self._stored(name)), algorithm="sha256").hexdigest()[:10]

    def _would_overwrite(self, name: str) -> bool:
        """Not after a double press, whose first half has stored the very same."""
        field, stored, typed = self.fields[name], self._stored(name), self[name].data
        if isinstance(stored, list) and not isinstance(field, forms.ModelMultipleChoiceField):
            return list(map(str, stored)) != typed  # Their order may matter.
        return field.has_changed(self[name].initial, typed)

    def full_clean(self) -> None:
        seen = dict(part.partition(":")[::2] for part in self.data.get("seen", "").split())
        changed = [name for name in self.fields if name in seen and seen[name] != self._digest(name)]
        if changed := list(filter(self._would_overwrite, changed)):
            self.data = self.data.copy()  # type: ignore[attr-defined]
        for name in changed:
            value = self._stored(name)
            values = value if isinstance(value, list) else [] if value is None else [value]
            self.data.setlist(name, list(map(str, values)))  # type: ignore[attr-defined]
        super().full_clean()
        if changed:
            message = _(
                "Nothing was saved, because something changed after you opened the form. "
                "These are reset: %(fields)s. Check the form, and save it again."
            )
            labels = ", ".join(f"“{self[name].label}”" for name in changed)
            self.add_error(None, message % {"fields": labels})
