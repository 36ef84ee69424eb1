"""Brings the catalogues up to date with the source, and compiles them: `python -m tests.catalogues`."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from babel.messages.pofile import read_po
from django.utils.translation.template import templatize

ROOT = Path(__file__).parent.parent
SOURCES = {"reconcile": ("reconcile", "templates"), "operations": ("operations",)}
TOOLS = ("xgettext", "msgmerge", "msgattrib", "msgfmt")
KEYWORDS = (
    *("gettext_noop", "gettext_lazy", "ngettext_lazy:1,2", "pgettext:1c,2", "pgettext_lazy:1c,2"),
    *("npgettext:1c,2,3", "npgettext_lazy:1c,2,3"),
    *("say", "about_row"),  # The statement reader's.
)


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, **options).stdout


def catalogues_of(app):
    return sorted((ROOT / app / "locale").glob("*/LC_MESSAGES/django.po"))


def extract(app):
    """The app's messages as a .pot. Unlike makemessages, it can take in templates from outside the app."""
    with tempfile.TemporaryDirectory() as folder:
        files = []
        for path in (path for name in SOURCES[app] for path in sorted((ROOT / name).rglob("*"))):
            if path.suffix == ".py":
                files.append(path)
            elif path.suffix in (".html", ".txt"):
                files.append(Path(folder, f"{len(files)}-{path.name}.py"))
                files[-1].write_text(templatize(path.read_text("utf-8"), origin=str(path)), "utf-8")
        options = ("--language=Python", "--from-code=UTF-8", "--no-location", "--add-comments=Translators")
        found = run("xgettext", *options, *(f"--keyword={each}" for each in KEYWORDS), "--output=-", *files)
    return found.replace(b"charset=CHARSET", b"charset=UTF-8").replace(b"INTEGER", b"2", 1)


def untranslated(path):
    with path.open("rb") as file:
        messages = [message for message in read_po(file) if message.id]
    return [each.id for each in messages if each.fuzzy or not all(forms(each.string))]


def forms(text):
    return [text] if isinstance(text, str) else list(text)


def update(path, template):
    merged = run("msgmerge", "--quiet", "--no-fuzzy-matching", path, "-", input=template)
    kept = run("msgattrib", "--no-obsolete", "--no-location", "--no-wrap", input=merged)
    path.write_bytes(re.sub(rb'"POT-Creation-Date: .*\n', b"", kept))
    run("msgfmt", "--check-format", "--output-file", path.with_suffix(".mo"), path)


def main():
    left = 0
    for app in SOURCES:
        template = extract(app)
        for path in catalogues_of(app):
            update(path, template)
            for message in untranslated(path):
                left += 1
                print(f"{path.relative_to(ROOT)}: translate {message!r}")
    return bool(left)


if __name__ == "__main__":
    sys.exit(main())
