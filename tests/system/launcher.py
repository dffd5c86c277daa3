"""`steproute up` as a user starts it, with no help from the harness's configuration."""

import asyncio
import os
import re
from contextlib import asynccontextmanager
from types import SimpleNamespace

from tests.harness import run_steproute, wait_until
from tests.harness.meshes import STEPROUTE_COMMAND


@asynccontextmanager
async def launch_steproute(directory, *arguments, env=None, command=STEPROUTE_COMMAND):
    """Run `steproute up` in `directory`, and yield its process, addresses and first key once it is ready."""
    log = directory / "up.log"
    overrides = {"STEPROUTE_DATA_DIR": str(directory / "data"), "STEPROUTE_HTTP_PORT": "0", "STEPROUTE_GRPC_PORT": "0"}
    variables = (env or {}) | overrides
    with log.open("w") as output:
        process = await asyncio.create_subprocess_exec(
            *map(str, (*command, "up", *arguments)),
            env=os.environ | variables,
            cwd=directory,
            stdout=output,
            stderr=output,
        )

    def match_ready_message():
        if process.returncode is not None:
            raise RuntimeError(log.read_text())
        return re.search(r"HTTP +(\S+)\n +gRPC +([^\s,]+).*\n +Data.*\n", log.read_text())

    try:
        http_url, grpc_address = (await wait_until(match_ready_message, timeout=150)).groups()
        key_file = directory / "data/first-key"
        yield SimpleNamespace(
            process=process,
            log=log,
            http_url=http_url,
            grpc_address=grpc_address,
            first_key=key_file.read_text() if key_file.exists() else None,
            run_cli=lambda *arguments: run_steproute(
                *arguments, env={"STEPROUTE_DATA_DIR": overrides["STEPROUTE_DATA_DIR"]}
            ),
        )
    finally:
        if process.returncode is None:
            process.terminate()
        await process.wait()
