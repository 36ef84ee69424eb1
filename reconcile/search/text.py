"""One spelling for text that has been through a mail program, a chat or a spreadsheet."""

import re
import unicodedata

_BLANK_LETTERS = "\u034f\u115f\u1160\u2800\ufe0e\ufe0f"
_AROUND = " \"'`*<>()[]{}.,;:!?#“”‘’«»「」《》。、"
_WORD = re.compile(r"[^\W_]+")
_NUMBERED = re.compile(r"\D*(0*)(\d+)")
_PHONE = re.compile(r"\+?[\d().-]{7,}")
_BETWEEN_ADDRESSES = re.compile(r"[\s<>(),;:\"]+")
_ENDINGS = (
    "csv|tsv|txt|pdf|xlsx?|docx?|pptx?|od[st]|jsonl?|xml|html|eml|ics|zip|t?gz|parquet|png|jpe?g|mp[34]"
)
_FILE_NAME = re.compile(rf"(?P<stem>.*?[^\s/.])( ?\(\d+\))?(\.tar)?(\.({_ENDINGS}))+", re.IGNORECASE)


def cleaned(text: str) -> str:
    """Without invisible characters, wide letters and typographic dashes."""
    if not (text.isascii() and text.isprintable()):
        text = "".join(map(_plain, unicodedata.normalize("NFKC", text)))
    return text.strip()


def _plain(character: str) -> str:
    category = unicodedata.category(character)
    if character.isspace():
        return " "
    if category in ("Cc", "Cf", "Cs") or character in _BLANK_LETTERS:
        return ""
    return "-" if category == "Pd" or character == "\N{MINUS SIGN}" else character


def bare(text: str) -> str:
    """Also without the quotes and punctuation that a sentence puts around it."""
    return cleaned(text).strip(_AROUND)


def folded(text: str) -> str:
    """Also without letter case and spaces. Texts match if they fold alike."""
    return bare(text).casefold().replace(" ", "")


def word_starts(text: str) -> set[int]:
    """Where words begin in the folded text. In INV0042, so do 0042 and 42."""
    starts, offset = {0}, 0
    for part in bare(text).casefold().split(" "):
        for word in _WORD.finditer(part):
            starts.add(offset + word.start())
            if number := _NUMBERED.fullmatch(word[0]):
                starts.update(offset + word.start() + number.start(group) for group in (1, 2))
        offset += len(part)
    return starts


def phone_digits(text: str) -> str:
    return re.sub(r"\D", "", text) if _PHONE.fullmatch(folded(text)) else ""


def addresses_in(text: str) -> list[str]:
    words = _BETWEEN_ADDRESSES.split(cleaned(text)) if "@" in text else []
    return [word for word in words if "@" in word[1:-1]]


def file_stem(text: str) -> str:
    """The name without its extension, or a browser's number for a copy. Empty if it is no file's name."""
    name = len(text) <= 255 and "." in text and _FILE_NAME.fullmatch(text)
    return name["stem"] if name else ""
