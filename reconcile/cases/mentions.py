"""Naming a colleague in a note, as @username."""

import re
from collections.abc import Sequence

from reconcile.access import permissions, roles
from reconcile.access.permissions import User, name_of
from reconcile.cases import outbox
from reconcile.models.cases import Note
from reconcile.models.messages import Kind, Message

# Only ASCII continues a word here, because Chinese puts no space around a name.
_BEFORE, _AFTER = r"(?<![A-Za-z0-9_.+@-])@", r"(?![.+@-]?[A-Za-z0-9_])"


def named_in(text: str) -> list[User]:
    """The users of the console whom the text names, in any letter case. The longest name wins."""
    people = roles.people("view") if "@" in text else []
    if not people:
        return []
    exact = {name_of(user): user for user in people}
    folded = {name.casefold(): user for name, user in exact.items()}
    names = "|".join(map(re.escape, sorted(exact, key=len, reverse=True)))
    written = re.findall(f"{_BEFORE}({names}){_AFTER}", text, re.IGNORECASE)
    return list(
        dict.fromkeys(filter(None, (exact.get(name, folded.get(name.casefold())) for name in written)))
    )


def strangers_in(text: str, known: Sequence[User]) -> list[str]:
    """What looks like a name and is none of theirs, so that a slip of the pen is not taken for telling."""
    names = [name_of(user).casefold() for user in known]
    written = re.findall(_BEFORE + r"([A-Za-z0-9_]+(?:[.+@-][A-Za-z0-9_]+)*)", text)
    return [word for word in dict.fromkeys(written) if word.casefold() not in names][:5]


def tell(author: User, notes: Sequence[Note]) -> None:
    """The notes share one text. Each person hears once, of the first that they may read."""
    messages = []
    for user in named_in(notes[0].text) if notes else ():
        note = next((note for note in notes if permissions.sees(user, note.tenant)), None)
        if note and user.pk != author.pk:
            messages.append(Message(kind=Kind.MENTIONED, user=user, actor=name_of(author), note=note))
    outbox.post_many(messages)
