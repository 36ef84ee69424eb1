"""The one word, and the shape, that the console shows for each of the engine's terms."""

from django.utils.translation import pgettext_lazy

STATES = {
    "waiting": (pgettext_lazy("state", "Waiting"), "idle"),
    "ready": (pgettext_lazy("state", "Ready"), "busy"),
    "sending": (pgettext_lazy("state", "Sending"), "busy"),
    "accepted": (pgettext_lazy("state", "Accepted"), "busy"),
    "unknown": (pgettext_lazy("state", "Unknown"), "warn"),
    "done": (pgettext_lazy("state", "Done"), "good"),
    "missing": (pgettext_lazy("state", "Missing"), "gap"),
    "failed": (pgettext_lazy("state", "Failed"), "bad"),
    "cancelled": (pgettext_lazy("state", "Cancelled"), "off"),
    "pending": (pgettext_lazy("state", "Pending"), "busy"),
    "incomplete": (pgettext_lazy("state", "Incomplete"), "gap"),
}
