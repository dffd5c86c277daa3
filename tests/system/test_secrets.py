"""No key or password reaches a log or an error message."""

import asyncio
import os
import pty
import re
import stat
from contextlib import asynccontextmanager

import pytest
from click.testing import CliRunner

from steproute_services.cli.up import command as up_command
from steproute_services.common.errors import StartupError
from steproute_services.mesh.tracing import Tracing
from tests.harness import run_steproute, wait_until
from tests.harness.meshes import STEPROUTE_COMMAND
from tests.system.launcher import launch_steproute

KEY_PATTERN = r"sr-[0-9a-f]{48}"


@asynccontextmanager
async def run_service(data_dir, output, *arguments):
    options = ("--data-dir", data_dir, "--grpc-port", "0", "--http-port", "0", "--log-level", "debug")
    process = await asyncio.create_subprocess_exec(
        *STEPROUTE_COMMAND, *arguments, *options, stdout=output, stderr=output
    )
    try:
        yield
    finally:
        process.terminate()
        await process.wait()


@pytest.mark.parametrize("arguments", [("serve", "admin"), ("up", "--in-process")], ids=" ".join)
async def test_first_key_is_in_a_private_file_and_no_secret_is_logged(tmp_path, arguments):
    log, data_dir = tmp_path / "log", tmp_path / "data"
    with log.open("w") as output:
        async with run_service(data_dir, output, *arguments):
            await wait_until(lambda: str(data_dir / "first-key") in log.read_text(), timeout=150)

    secrets = [(data_dir / name).read_text().strip() for name in ("first-key", "service-token", "sealing-key")]
    assert re.fullmatch(KEY_PATTERN, secrets[0])
    assert stat.S_IMODE((data_dir / "first-key").stat().st_mode) == 0o600
    assert [secret for secret in secrets if secret in log.read_text()] == []


async def test_service_token_obtains_a_new_first_key(tmp_path):
    async with launch_steproute(tmp_path, "--in-process") as test_mesh:
        token = (tmp_path / "data/service-token").read_text().strip()
        env = {"STEPROUTE_ADDRESS": test_mesh.grpc_address, "STEPROUTE_SERVICE_TOKEN": token}
        rotated = await run_steproute(
            "keys", "rotate", "first", "--workspace", "default", "--overlap-seconds", "0", env=env
        )
        listed = await test_mesh.run_cli("keys", "list", "--key", rotated.stdout.strip())

    assert re.fullmatch(KEY_PATTERN, rotated.stdout.strip()), rotated.stderr
    assert re.search(r"first +operator", listed.stdout), listed.stderr


async def test_up_shows_the_first_key_on_a_terminal_and_deletes_its_file(tmp_path):
    controller, terminal = pty.openpty()
    os.set_blocking(controller, False)
    output = bytearray()
    with os.fdopen(controller, "rb", buffering=0) as reader, os.fdopen(terminal, "wb") as writer:

        def find_key():
            output.extend(reader.read() or b"")
            return re.search(f"STEPROUTE_KEY=({KEY_PATTERN})", output.decode())

        async with run_service(tmp_path, writer, "up", "--in-process"):
            key = (await wait_until(find_key, timeout=150))[1]
            listed = await run_steproute("keys", "list", "--key", key, "--data-dir", tmp_path)

    assert re.search(r"first +operator", listed.stdout), listed.stderr
    assert not (tmp_path / "first-key").exists()


@pytest.mark.parametrize(
    ("option", "url"),
    [
        *(("--clickhouse", f"https://user:hunter2{delimiter}x@127.0.0.1/db") for delimiter in "/?#["),
        *(("--clickhouse", f"https://user:123{delimiter}hunter2@127.0.0.1/db") for delimiter in "/?#"),
        ("--clickhouse", "https://127.0.0.1/db?user=user&password=hunter2"),
        *(("--database", f"postgresql://user:x@hunter2{delimiter}x@127.0.0.1/db") for delimiter in ("", "/", "?")),
    ],
)
def test_url_with_an_unencoded_password_is_rejected_without_quoting_it(option, url):
    result = CliRunner().invoke(up_command, [option, url, "--host", "invalid"])

    assert "percent-encoded" in result.output
    assert "hunter2" not in result.output


async def test_database_connection_error_omits_the_password(tmp_path, closed_port):
    url = f"postgresql://user:hunter2%40x@127.0.0.1:{closed_port}/db"
    result = await run_steproute("serve", "admin", "--database", url, "--data-dir", tmp_path, "--grpc-port", "0")

    assert "Cannot open PostgreSQL" in result.stderr
    assert "hunter2" not in result.stdout + result.stderr


def test_otlp_endpoint_with_credentials_is_rejected(monkeypatch, closed_port):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"https://user:hunter2@127.0.0.1:{closed_port}")

    with pytest.raises(StartupError, match="use OTEL_EXPORTER_OTLP_HEADERS") as raised:
        Tracing("router")
    assert "hunter2" not in str(raised.value)


async def test_malformed_otlp_header_is_redacted(monkeypatch, caplog, closed_port):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{closed_port}")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "Authorization: Bearer hunter2")

    await Tracing("router").close()

    assert "[redacted]" in caplog.text
    assert "hunter2" not in caplog.text
