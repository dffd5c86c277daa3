"""Entry point of one service process under `steproute up`.

Standard input is a socket to the supervisor, which sends the settings when this service should start. That keeps
secrets out of `ps`. The response is one JSON line: `""` when ready, or else the startup error.
"""

import importlib
import json
import os
import pickle
import sys
import threading
from concurrent.futures import Future
from contextlib import suppress

from steproute_services.mesh.settings import Settings
from steproute_services.supervisor.runtime import run_until_stopped, serve_in_process, wait_forever

SUPERVISOR_FD = 0


def main(service: str) -> None:
    settings_future: Future[Settings] = Future()
    threading.Thread(target=_watch_supervisor, args=(settings_future,), daemon=True).start()
    # All services import at once, and only then start in order.
    importlib.import_module("steproute_services.mesh.lifecycle")
    importlib.import_module(f"steproute_services.{service}.service")
    settings = settings_future.result()
    run_until_stopped(service, settings.log_level, _serve_service(settings, service))


def _watch_supervisor(settings_future: Future[Settings]) -> None:
    """Receive the settings, then exit when the supervisor's socket closes. A thread works even if the loop hangs."""
    with suppress(EOFError, OSError, pickle.UnpicklingError), open(SUPERVISOR_FD, "rb", 0, closefd=False) as socket:
        settings_future.set_result(pickle.load(socket))
        socket.read()
    os._exit(1)


async def _serve_service(settings: Settings, service: str) -> None:
    from steproute_services.common.errors import StartupError, SteprouteError

    try:
        async with serve_in_process(settings, [service]):
            _report_startup("")
            await wait_forever()
    except (StartupError, SteprouteError) as error:
        _report_startup(str(error))


def _report_startup(error_message: str) -> None:
    os.write(SUPERVISOR_FD, json.dumps(error_message).encode() + b"\n")


if __name__ == "__main__":
    main(sys.argv[1])
