"""Stored conversations, and the absence of plaintext on disk."""

import hashlib
import sqlite3
import time
from contextlib import closing

import openai
import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from steproute.common.v1.conversation_pb2 import ROLE_ASSISTANT, ROLE_USER, Prompt
from steproute_services.common.errors import build_unavailable_error
from steproute_services.router.http import history
from steproute_services.storage import ttl_store
from steproute_services.storage.database import Database
from tests.harness import start_mesh, wait_until
from tests.harness.gateway import LOCAL_MODEL_SETTINGS, MODELS, run_gateway
from tests.providers import Completion, ErrorResponse, FunctionCall, run_provider
from tests.router.http.conversations import StoredResponsesConversation

SECRET = "The vault's code is 7341."


def find_files_with_secret(directory):
    return [file for file in (directory / "data").rglob("*") if file.is_file() and b"code is 7341" in file.read_bytes()]


async def test_a_conversation_survives_a_restart_and_is_unreadable_on_disk(tmp_path):
    async with run_gateway(tmp_path) as gateway:
        first = await StoredResponsesConversation(gateway).add_user_message(SECRET).send("house-8b")
    assert any((tmp_path / "data").glob("conversations*"))
    assert not find_files_with_secret(tmp_path)

    async with run_gateway(tmp_path) as gateway:
        await (
            StoredResponsesConversation(gateway)
            .add_user_message("Again?")
            .send("house-8b", previous_response_id=first.id)
        )
        assert gateway.providers["openai-compatible"].requests[0].body["messages"][0]["content"] == SECRET


def query_history(directory, sql, *parameters):
    path = next(path for path in (directory / "data").glob("conversations.*") if "-" not in path.name)
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(sql, parameters).fetchall()


async def test_a_response_in_the_first_releases_format_opens_and_its_ttl_restarts(tmp_path):
    async with run_gateway(tmp_path) as gateway:
        digest = hashlib.blake2b(f"acme\n{gateway.mesh.key}\ncall_1".encode(), person=b"response history").digest()
        turn = Prompt(messages=[{"role": ROLE_USER, "text": SECRET}, {"role": ROLE_ASSISTANT, "text": "Noted."}])
        nonce = bytes(12)
        value = b"\x01\x00\x01" + nonce + AESGCM(digest[32:]).encrypt(nonce, b"\n" + turn.SerializeToString(), None)
        expires = int(time.time()) + 600
        insert = "INSERT INTO expiring_rows VALUES ('conversations', ?, ?, ?)"
        query_history(tmp_path, insert, digest[:24] + b"0", value, expires)
        second = (
            await StoredResponsesConversation(gateway)
            .add_user_message("Again?")
            .send("house-8b", previous_response_id="call_1")
        )
    query_history(tmp_path, "DELETE FROM expiring_rows WHERE expires < ?", time.time() + 71 * 3600)

    async with run_gateway(tmp_path) as gateway:
        await (
            StoredResponsesConversation(gateway)
            .add_user_message("Once more?")
            .send("house-8b", previous_response_id=second.id)
        )
        assert gateway.providers["openai-compatible"].requests[0].body["messages"][0]["content"] == SECRET


@pytest.mark.parametrize("error", [build_unavailable_error("The database is unavailable."), TimeoutError()], ids=repr)
async def test_a_database_outage_is_retryable_and_loses_no_response(tmp_path, monkeypatch, error):
    transaction, failed_writes = Database.run_transaction, []

    async def fail_read(*arguments):
        raise error

    async def fail_history_write(database, work):
        if work.__module__ != ttl_store.__name__:
            return await transaction(database, work)
        failed_writes.append(work)
        raise build_unavailable_error("The database is unavailable.")

    async with run_gateway(tmp_path) as gateway:
        first = await StoredResponsesConversation(gateway).add_user_message("Hello.").send("house-8b")
        await wait_until(lambda: query_history(tmp_path, "SELECT 1 FROM expiring_rows"))
        with monkeypatch.context() as patch:
            patch.setattr(Database, "fetch_row", fail_read)
            patch.setattr(Database, "run_transaction", fail_history_write)
            with pytest.raises(openai.APIStatusError) as raised:
                await (
                    StoredResponsesConversation(gateway)
                    .add_user_message("Again?")
                    .send("house-8b", previous_response_id=first.id)
                )
            assert (raised.value.status_code, raised.value.response.headers["x-should-retry"]) == (503, "true")
            await StoredResponsesConversation(gateway).add_user_message("During the outage.").send("house-8b")
            failed_writes.clear()
            await wait_until(lambda: len(failed_writes) > 2)
        await wait_until(lambda: len(query_history(tmp_path, "SELECT 1 FROM expiring_rows")) == 2)


async def test_a_busy_workspace_evicts_only_its_own_responses(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "MAX_ROWS_PER_WORKSPACE", 2)
    monkeypatch.setattr(ttl_store, "EVICTION_INTERVAL_SECONDS", 0.1)
    async with run_provider("openai-compatible") as server:
        models = [{"name": "house-8b", "provider": "house", **LOCAL_MODEL_SETTINGS}]
        workspace = {"providers": [server.build_config("house")], "models": models}
        config = {"workspaces": [workspace | {"name": "quiet"}, workspace | {"name": "busy"}]}
        async with start_mesh(config, tmp_path) as started:

            async def post_response(workspace_name, **fields):
                headers = {"authorization": f"Bearer {started.keys[f'{workspace_name}/test']}"}
                body = {"model": "house-8b", "input": "Hello.", **fields}
                return await started.http.post("/v1/responses", json=body, headers=headers)

            async def get_status(workspace_name, response):
                return (
                    await post_response(workspace_name, previous_response_id=response.json()["id"], store=False)
                ).status_code

            async def is_evicted():
                return await get_status("busy", busy[0]) == 400

            quiet = await post_response("quiet")
            busy = [await post_response("busy") for _ in range(3)]
            await wait_until(is_evicted)
            assert await get_status("quiet", quiet) == 200


async def test_cached_completions_reasoning_and_errors_that_quote_the_prompt_are_unreadable_too(tmp_path):
    async with run_gateway(tmp_path, policies=[{"name": "all", "cache": {"ttl_seconds": 600}}]) as gateway:
        chat, claude = gateway.mesh.post_chat, MODELS["anthropic"]
        gateway.providers["anthropic"].enqueue(
            Completion(SECRET), Completion(SECRET, thinking=SECRET, calls=[FunctionCall("open")])
        )
        assert [(await chat(SECRET, claude)).json()["routing"]["cached"] for _ in range(2)] == [False, True]
        assert (await chat("Open it.", claude)).json()["choices"][0]["message"]["reasoning_content"] == SECRET

        local_provider = gateway.providers["openai-compatible"]
        local_provider.enqueue(
            ErrorResponse(422, f"Bad input: {SECRET}"),
            ErrorResponse(500, f"Cannot parse {SECRET}"),
            ErrorResponse(503, "Busy"),
        )
        assert SECRET in (await chat(SECRET, "house-8b")).json()["error"]["message"]
        assert (await chat(SECRET, "house-8b")).status_code == 200

        async def get_error_messages():
            rows = await gateway.mesh.run_sql(
                "SELECT error_message FROM attempts WHERE error != '' ORDER BY http_status"
            )
            return len(rows) == 3 and [row["error_message"].removeprefix("the provider answered ") for row in rows]

        assert await wait_until(get_error_messages) == ["422", "500", "503: Busy"]
        assert "7341." not in str(await gateway.mesh.run_sql("SELECT * FROM calls"))
    assert not find_files_with_secret(tmp_path)
