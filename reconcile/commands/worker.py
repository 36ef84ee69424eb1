import logging
from argparse import ArgumentParser, Namespace

from django.core.management.base import CommandError, OutputWrapper

from reconcile import logs
from reconcile.core.states import WORKER_LANES
from reconcile.worker import supervisor


def add_arguments(parser: ArgumentParser) -> None:
    lanes = [lane.value for lane in WORKER_LANES]
    parser.add_argument("--lane", choices=lanes, action="append", help="serve this lane only")
    parser.add_argument("--processes", type=int, default=1, metavar="N", help="processes for each lane")


def run(options: Namespace, out: OutputWrapper) -> None:
    if options.processes < 1:
        raise CommandError("--processes must be at least 1.")
    if not logs.logger.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(logs.JsonFormatter())
        logs.logger.addHandler(handler)
        logs.logger.setLevel(logs.logger.level or logging.INFO)
    lanes = options.lane or [lane.value for lane in WORKER_LANES]
    try:
        supervisor.run(dict.fromkeys(lanes, options.processes))
    except OSError as error:
        raise CommandError(f"A process could not be started, so the worker has stopped: {error}") from None
