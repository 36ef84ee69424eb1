"""Real workers, a clock that tests move, and waiting on conditions."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from urllib.parse import urlsplit

import psutil
from django.conf import settings
from django.db import connection

from reconcile import Absent, Accepted, Done, Operation, Provider, Rejected, startup
from reconcile.db import clock
from reconcile.models import Stage
from reconcile.testing.clock import Clock as Clock
from reconcile.worker import tasks
from reconcile.worker.lane import serve
from reconcile.worker.runner import Runner

KINDS = {
    "both": {"dedupes": True, "looks_up": True},
    "dedupes": {"dedupes": True, "looks_up": False},
    "looks_up": {"dedupes": False, "looks_up": True},
    "neither": {"dedupes": False, "looks_up": False},
}


def wait_for(condition, what="the condition", timeout=60):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + float(os.environ.get("TEST_PATIENCE", timeout))
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}."
        time.sleep(0.03)
    return value


def refuse_transition(stage, decision):
    raise AssertionError(f"Stage {stage.id} may not go from {stage.state} to {decision.state}.")


def sweep_on_demand():
    """The tasks that move cases, incidents, proposals and alerts. True if one has more to do."""
    return bool(tasks.run([task for task in tasks.installed if isinstance(task, tasks.OnDemand)]))


def new_task(name):
    """As in a worker that has just started."""
    return next(task for task in startup.periodic_tasks() if task.name == name)


def stage_of(record, name=None):
    """The stage as it is now; the first, if none is named."""
    stages = Stage.objects.filter(operation=record).order_by("position")
    return stages.get(name=name) if name else stages[0]


def wait_for_state(record, state, name=None):
    return wait_for(
        lambda: (stage := stage_of(record, name)).state == state and stage, f"{record} to be {state}"
    )


def outcome_of(message):
    if message["status"] == "failed":
        return Rejected("It failed at the provider.", provider_ref=message["id"])
    kind = Done if message["delivered"] else Accepted
    return kind(provider_ref=message["id"], amount=message.get("amount"), currency=message.get("currency"))


def declare_notice(
    url,
    dedupes=False,
    looks_up=True,
    name="notice",
    stages=("notify",),
    operation=None,
    stage=None,
    asynchronous=False,
    **provider,
):
    """Stages in a row that each post the input to a sandbox account. The provider bears the same name."""
    options = {
        "lookup_lag": 0,
        "deadline": 2,
        "backoff": 0.05,
        "attempts": 3,
        "lookup_after": [0.05, 0.1, 0.2],
    }
    mailer = Provider(name, url, **{"dedupes_for": 3600 if dedupes else None, **options, **provider})
    declared = Operation(name, **(operation or {}))

    def send(call):
        return outcome_of(call.http.post("/messages", json={"ref": call.reference, **call.input}).json())

    def find(call):
        found = call.http.get("/messages", params={"ref": call.reference}).json()["messages"]
        return [outcome_of(message) for message in found] or Absent()

    async def send_async(call):
        reply = await call.http.post("/messages", json={"ref": call.reference, **call.input})
        return outcome_of(reply.json())

    async def find_async(call):
        found = (await call.http.get("/messages", params={"ref": call.reference})).json()["messages"]
        return [outcome_of(message) for message in found] or Absent()

    for index, stage_name in enumerate(stages):
        made = declared.stage(
            send_async if asynchronous else send,
            provider=mailer,
            name=stage_name,
            after=stages[:index][-1:],
            **(stage or {}),
        )
        if looks_up:
            made.lookup(find_async if asynchronous else find)
    return declared


def one_stage(name, send, operation=None, **provider):
    declared = Operation(name, **(operation or {}))
    made = Provider(name, **{"dedupes_for": None, **provider})
    return declared, declared.stage(send, provider=made, name="send")


def drain():
    """Run the interactive lane in this thread until it is idle."""
    end = clock.ticks() + 10
    Runner("interactive").run(lambda: clock.ticks() > end, until_idle=True)


def database_url():
    name = connection.settings_dict["NAME"]
    if connection.vendor == "sqlite":
        return f"sqlite:///{name}"
    return urlsplit(os.environ["DATABASE_URL"])._replace(path=f"/{name}").geturl()


class Workers:
    """`reconcile` commands as real processes, on the test's database, settings and declarations."""

    def __init__(self, declared, folder, root=None):
        self.declared, self.folder, self.root = declared, folder, root or settings.ROOT
        self.processes, self._threads, self._stopped = [], [], threading.Event()

    def environment(self, declared=None, env=None, **more_settings):
        return {
            **os.environ,
            "DJANGO_SETTINGS_MODULE": "tests.settings",
            "PYTHONPATH": str(self.root),
            "DATABASE_URL": database_url(),
            "TEST_MEDIA_ROOT": str(settings.MEDIA_ROOT),
            "TEST_DECLARED": json.dumps(self.declared if declared is None else declared),
            "TEST_SETTINGS": json.dumps({"RECONCILE": settings.RECONCILE, **more_settings}),
            **(env or {}),
        }

    def start(self, *arguments, command="worker", **options):
        with open(self.folder / f"process-{len(self.processes)}.log", "w") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", "django", "reconcile", command, *arguments],
                cwd=self.root,
                env=self.environment(**options),
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.processes.append(process)
        return process

    def run(self, *arguments, **options):
        command = [sys.executable, "-m", "django", "reconcile", *arguments]
        return subprocess.run(
            command, env=self.environment(**options), capture_output=True, text=True, timeout=120
        )

    def in_thread(self, lane="interactive", sweeps=True):
        """A lane's service in this process. Far cheaper, where the test kills nothing."""
        thread = threading.Thread(target=serve, args=(lane, self._stopped.is_set), kwargs={"sweeps": sweeps})
        thread.start()
        self._threads.append(thread)

    def signal(self, process, number):
        """To the worker and every process under it."""
        with suppress(ProcessLookupError):
            os.killpg(process.pid, number)

    def kill(self, process):
        with suppress(psutil.NoSuchProcess):
            family = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
            self.signal(process, signal.SIGKILL)
            wait_for(lambda: not any(map(is_alive, family)), "the killed processes to end")
        process.wait()

    def logs(self):
        return "".join(path.read_text() for path in sorted(self.folder.glob("process-*.log")))

    def stop_all(self):
        self._stopped.set()
        for process in self.processes:
            self.kill(process)
        for thread in self._threads:
            thread.join()
        self._threads, self._stopped = [], threading.Event()


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
