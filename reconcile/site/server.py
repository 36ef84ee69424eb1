"""`reconcile serve`: the current Django project under gunicorn."""

import logging
import socket
from argparse import ArgumentParser, Namespace
from typing import Any

from django.core.management.base import CommandError, OutputWrapper
from django.core.servers.basehttp import get_internal_wsgi_application
from django.db import connections
from django.urls import get_resolver
from gunicorn.app.base import BaseApplication
from gunicorn.glogging import Logger


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--host", default="127.0.0.1", help="address to listen on (default: %(default)s)")
    parser.add_argument("--port", type=int, default=8000, metavar="N", help="default: %(default)s")
    parser.add_argument(
        "--workers", type=int, default=2, metavar="N", help="processes (default: %(default)s)"
    )
    parser.add_argument("--threads", type=int, default=4, metavar="N", help="in each (default: %(default)s)")


def run(options: Namespace, out: OutputWrapper) -> None:
    if min(options.workers, options.threads) < 1:
        raise CommandError("--workers and --threads must be at least 1.")
    listener = listen(options.host, options.port)
    out.write(f"Serving on {url_of(listener)}")
    out.flush()
    serve(listener, workers=options.workers, threads=options.threads)


class _Logger(Logger):
    """Sends gunicorn's own lines through the project's logging."""

    def setup(self, cfg: Any) -> None:
        super().setup(cfg)
        if logging.getLogger().handlers:
            self.error_log.handlers, self.error_log.propagate = [], True


class _Server(BaseApplication):
    def __init__(self, options: dict[str, Any]) -> None:
        self.options = options
        super().__init__()

    def load_config(self) -> None:
        for name, value in self.options.items():
            if name in self.cfg.settings:  # Older releases have no control socket to turn off.
                self.cfg.set(name, value)

    def load(self) -> Any:
        get_resolver().url_patterns  # noqa: B018 Imported once, before the processes fork.
        return get_internal_wsgi_application()


def listen(host: str, port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise CommandError(f"The port must be from 0 to 65535, not {port}.")
    if not host.strip():  # An unset variable in a script must not open the site to the network.
        raise CommandError("--host is empty. To listen on every address, give 0.0.0.0.")
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:  # A TypeError is for a host name that cannot be encoded.
        cause = (getattr(error, "strerror", "") or str(error)).partition(" (")[0]
        raise CommandError(
            f"Cannot listen on {host} port {port}: {cause}. Choose another with --port."
        ) from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def serve(listener: socket.socket, *, workers: int, threads: int, **more: Any) -> None:
    """Serves until SIGTERM or SIGINT."""
    connections.close_all()
    options = {
        "bind": [f"fd://{listener.detach()}"],
        "worker_class": "gthread",
        "workers": workers,
        "threads": threads,
        "preload_app": True,
        "logger_class": _Logger,
        "control_socket_disable": True,
        **more,
    }
    _Server(options).run()
