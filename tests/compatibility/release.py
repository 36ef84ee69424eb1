"""The last release: its code, from this repository's history, and what was recorded of it."""

import subprocess
from pathlib import Path

COMMIT = "182c3ec"
RECORDED = Path(__file__).parent / "released"
ROOT = Path(__file__).resolve().parents[2]


def unpack(folder):
    archive = subprocess.run(["git", "archive", COMMIT], cwd=ROOT, stdout=subprocess.PIPE, check=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder
