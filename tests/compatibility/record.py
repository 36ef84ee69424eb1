"""Run the last release, and write what it stores and offers to `released/`.

DATABASE_URL must name a PostgreSQL server. Run it once for each release, after changing `release.COMMIT`.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.compatibility import release


def main():
    server = os.environ.get("DATABASE_URL") or sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        code = release.unpack(Path(folder))
        shutil.copytree(Path(__file__).parent, code / "tests/compatibility", dirs_exist_ok=True)

        def run(*arguments, database=f"sqlite:///{code}/db.sqlite3"):
            environment = {
                **os.environ,
                "PYTHONPATH": folder,
                "DJANGO_SETTINGS_MODULE": "tests.settings",
                "DATABASE_URL": database,
                "RECONCILE_DATA": f"{folder}/data",
            }
            command = [sys.executable, "-m", *arguments]
            return subprocess.run(
                command, cwd=code, env=environment, stdout=subprocess.PIPE, check=True
            ).stdout

        run("tests.compatibility.scene", release.RECORDED)
        run("tests.compatibility.scene", release.RECORDED, database=server)
        run("tests.compatibility.interface", release.RECORDED)
        (release.RECORDED / "program.txt").write_bytes(run("tests.compatibility.program"))


if __name__ == "__main__":
    main()
