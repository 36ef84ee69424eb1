"""The `reconcile` program as real processes, and a visitor to its pages."""

import os
import re
import subprocess
import sys
from contextlib import suppress

import httpx
import psutil
from django.conf import settings

from reconcile.site.environment import NAMES
from tests.support import is_alive, wait_for

PROGRAM = [sys.executable, "-m", "reconcile.site"]


def environment(**given):
    """Nothing of the test run's own configuration gets through."""
    ours = {*NAMES, "DJANGO_SETTINGS_MODULE", "RECONCILE_DATA", "RECONCILE_CONFIG"}
    kept = {name: value for name, value in os.environ.items() if name not in ours}
    return {**kept, "PYTHONPATH": str(settings.ROOT), "NO_PROXY": "*", **given}


def run(folder, *arguments, program=PROGRAM, stdin="", **env):
    return subprocess.run(
        [*program, *arguments],
        cwd=folder,
        env=environment(**env),
        input=stdin,
        capture_output=True,
        text=True,
    )


class Running:
    """A command that prints its address and then stays up."""

    def __init__(self, folder, *arguments, until, program=PROGRAM, **env):
        self.out, self.err = folder / f"{arguments[0]}.out", folder / f"{arguments[0]}.err"
        with self.out.open("w") as out, self.err.open("w") as err:
            self.process = subprocess.Popen(
                [*program, *arguments],
                cwd=folder,
                env=environment(**env),
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        self._family = set()
        try:
            wait_for(
                lambda: until in self.out.read_text() or self.process.poll() is not None, until, timeout=180
            )
            assert self.process.poll() is None, self.err.read_text()
        except BaseException:
            self.__exit__()
            raise
        self.url = re.search(r"http://[\d.]+:\d+", self.out.read_text())[0]

    def family(self):
        """Every process that has been seen under it, and itself."""
        with suppress(psutil.NoSuchProcess):
            if self.process.poll() is None:
                own = psutil.Process(self.process.pid)
                self._family |= {own, *own.children(recursive=True)}
        return self._family

    def listening_on(self):
        sockets = [each for process in filter(is_alive, self.family()) for each in process.net_connections()]
        return {each.laddr.ip for each in sockets if each.status == "LISTEN"}

    def stop(self, signal, whole_group=False):
        """Returns the exit status once no process of it is left."""
        family = self.family()
        (os.killpg if whole_group else os.kill)(self.process.pid, signal)
        status = self.process.wait(timeout=90)
        wait_for(lambda: not any(map(is_alive, family)), "its processes to end")
        return status

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for process in self.family():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()


class Demo(Running):
    def __init__(self, folder, **options):
        self.data = folder / "data"
        super().__init__(folder, "demo", "--port", "0", "--data", str(self.data), until="Ctrl-C", **options)
        self.passwords = dict(re.findall(r"^  ([a-z-]+) +(\w{16})$", self.out.read_text(), re.MULTILINE))

    def visitor(self, name):
        return Visitor(self.url).signed_in(name, self.passwords[name])


class Visitor(httpx.Client):
    def __init__(self, url, **options):
        super().__init__(base_url=url, follow_redirects=True, timeout=90, trust_env=False, **options)

    def submit(self, path, **fields):
        if "csrftoken" not in self.cookies:
            self.get("/accounts/sign-in/")
        return self.post(path, data={"csrfmiddlewaretoken": self.cookies["csrftoken"], **fields})

    def sign_in(self, name, password, path="/accounts/sign-in/"):
        return self.submit(path, username=name, password=password)

    def signed_in(self, name, password):
        reply = self.sign_in(name, password)
        assert reply.status_code == 200 and "sign-in" not in reply.url.path, reply.text
        return self
