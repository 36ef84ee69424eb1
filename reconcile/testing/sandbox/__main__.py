"""Runs the sandbox until it is told to stop or its parent dies."""

import argparse
import asyncio
import fcntl
import os
import signal
import sys
from pathlib import Path

from reconcile.testing.sandbox.server import Server
from reconcile.testing.sandbox.wire import Connection


async def serve(data: Path, port: int, parent: int) -> None:
    loop = asyncio.get_running_loop()
    server = Server(data)
    listener = await loop.create_server(lambda: Connection(server.handle), "127.0.0.1", port, backlog=4096)
    for stop in (signal.SIGTERM, signal.SIGINT):
        # Nothing is buffered, so there is nothing to wind down.
        loop.add_signal_handler(stop, os._exit, 0)
    print(f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}", flush=True)
    while os.getppid() == parent:
        await asyncio.sleep(0.5)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m reconcile.testing.sandbox", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="directory that holds the ledgers")
    parser.add_argument("--port", type=int, default=0, help="loopback port (default: any free one)")
    parser.add_argument("--parent", type=int, default=os.getppid(), help=argparse.SUPPRESS)
    options = parser.parse_args()
    try:
        options.data.mkdir(parents=True, exist_ok=True)
        with open(options.data / "lock", "w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                sys.exit(f"Another sandbox is using {options.data}.")
            asyncio.run(serve(options.data, options.port, options.parent))
        print("The sandbox has stopped, because the process that started it has ended.", file=sys.stderr)
    except OSError as error:
        sys.exit(f"The sandbox cannot start: {error}")


if __name__ == "__main__":
    main()
