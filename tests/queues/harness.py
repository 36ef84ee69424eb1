"""Each queue's real workers and broker, on the test's database."""

import json
import socket
import subprocess
import sys
from contextlib import contextmanager

import redis

from tests.support import wait_for

QUEUES = ("django_q", "celery", "rq", "tasks")
WORKERS = {
    "django_q": "django qcluster",
    "celery": "celery -A tests.queues.celery_app worker -Q celery,other -c 2 -l info "
    "--without-mingle --without-gossip --without-heartbeat",
    "rq": "django rqworker default other",
    "tasks": "django db_worker --queue-name * --interval 0.05 --no-startup-delay --no-reload",
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


@contextmanager
def redis_server(folder):
    """Yields its URL."""
    port = free_port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "", "--dir", folder]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            wait_for(lambda: _listens(port), "Redis to listen")
            yield f"redis://127.0.0.1:{port}/0"
        finally:
            server.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def path_of(function):
    return function if isinstance(function, str) else f"{function.__module__}.{function.__name__}"


class Queue:
    """Its processes belong to `workers`, a `support.Workers`, which can kill them and has their logs.

    Each gets the settings and declarations that the test has when the process starts.
    """

    _migrated = {}

    def __init__(self, name, workers, redis_url, jobs):
        self.name, self.workers, self._client = name, workers, None
        self.settings = {}  # More Django settings.
        self.q_cluster = {}  # More keys of Q_CLUSTER.
        self.jobs = [jobs]  # The modules in which Celery's workers find tasks.
        self._redis_url, self._database = redis_url, workers.folder / f"{name}.sqlite3"
        redis.Redis.from_url(redis_url).flushall()
        if name in self._migrated:
            self._database.write_bytes(self._migrated[name])
        elif name in ("django_q", "tasks"):
            self.manage("migrate", "--database", "queue", "--skip-checks", check=True)
            self._migrated[name] = self._database.read_bytes()

    def environment(self, env=None):
        ours = {
            "DJANGO_SETTINGS_MODULE": "tests.queues.settings",
            "TEST_QUEUE": self.name,
            "TEST_QUEUE_DATABASE": str(self._database),
            "TEST_REDIS": self._redis_url,
            "TEST_JOBS": " ".join(self.jobs),
            "TEST_Q_CLUSTER": json.dumps(self.q_cluster),
        }
        return self.workers.environment(env={**ours, **(env or {})}, **self.settings)

    def spawn(self, *arguments, env=None, **pipes):
        """`python -m ARGUMENTS`, in a process group of its own."""
        with open(self.workers.folder / f"process-{len(self.workers.processes)}.log", "w") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", *arguments],
                cwd=self.workers.root,
                env=self.environment(env),
                text=True,
                start_new_session=True,
                **{"stdout": log, "stderr": log, **pipes},
            )
        self.workers.processes.append(process)
        return process

    def start(self, *more_arguments, env=None):
        """Starts the queue's own worker command."""
        return self.spawn(*WORKERS[self.name].split(), *more_arguments, env=env)

    def manage(self, *arguments, check=False):
        command = [sys.executable, "-m", "django", *arguments]
        ended = subprocess.run(command, env=self.environment(), capture_output=True, text=True, timeout=120)
        assert not (check and ended.returncode), ended.stderr
        return ended

    def call(self, function, *args, **kwargs):
        """Calls a module-level function in a process that has the queue's settings. JSON goes both ways."""
        if self._client is None or self._client.poll() is not None:
            self._client = self.spawn("tests.queues.client", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        print(json.dumps([path_of(function), args, kwargs]), file=self._client.stdin, flush=True)
        reply = json.loads(self._client.stdout.readline() or '{"error": "The client has ended."}')
        assert "error" not in reply, reply["error"]
        return reply["value"]

    def enqueue(self, function, *args, options=None, **kwargs):
        """Queues a `@job`, and returns the queue's id for it."""
        return self.call("tests.queues.client.enqueue", path_of(function), args, kwargs, options or {})
