"""Serve the site with gunicorn, on loopback unless told otherwise."""

from argparse import ArgumentParser, Namespace

from django.core.management.base import CommandError, OutputWrapper


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--host", default="127.0.0.1", help="address to listen on (default: %(default)s)")
    parser.add_argument("--port", type=int, default=8000, metavar="N", help="default: %(default)s")
    parser.add_argument(
        "--workers", type=int, default=2, metavar="N", help="processes (default: %(default)s)"
    )
    parser.add_argument("--threads", type=int, default=4, metavar="N", help="in each (default: %(default)s)")


def run(options: Namespace, out: OutputWrapper) -> None:
    from reconcile.site import server

    if min(options.workers, options.threads) < 1:
        raise CommandError("--workers and --threads must be at least 1.")
    listener = server.listen(options.host, options.port)
    out.write(f"Serving on {server.url_of(listener)}")
    out.flush()
    server.serve(listener, workers=options.workers, threads=options.threads)
