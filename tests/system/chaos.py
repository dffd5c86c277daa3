"""Fault injection under load, followed by a comparison of the records with the responses that callers received."""

import asyncio
import json
import os
import random
import signal
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from decimal import Decimal
from urllib.parse import urlsplit

import httpx

from steproute_services.mesh.settings import SERVICES
from steproute_services.supervisor.data_dir import DataDir
from tests.harness import start_mesh, wait_until
from tests.providers.permissive import COST_NANO_USD

CALLER_COUNT = 6
CALLS_PER_BUDGET = 20


class TcpProxy:
    """A TCP proxy that can drop its connections."""

    def __init__(self, port):
        self._port = port
        self._writers = set()
        self._is_disconnected = False

    async def handle_connection(self, reader, writer):
        async def copy_bytes(source, sink):
            with suppress(ConnectionError):
                while data := await source.read(65536):
                    sink.write(data)
            sink.close()
            self._writers.discard(sink)

        if self._is_disconnected:
            return writer.close()
        upstream_reader, upstream_writer = await asyncio.open_connection("127.0.0.1", self._port)
        self._writers |= {writer, upstream_writer}
        return await asyncio.gather(copy_bytes(reader, upstream_writer), copy_bytes(upstream_reader, writer))

    async def disconnect(self, seconds):
        self._is_disconnected = True
        for writer in list(self._writers):
            writer.transport.abort()
        await asyncio.sleep(seconds)
        self._is_disconnected = False


class Chaos:
    def __init__(self, provider, directory, kafka, database, seed):
        self.random = random.Random(seed)
        self.delivered = {}
        """The cost that each whole reply stated."""
        self.acknowledged = set()
        self.error_counts = Counter()
        self.kill_count = 0
        self._provider = provider
        self._exit_stack = AsyncExitStack()
        keys = [{"name": "open", "role": "operator"}, {"name": "capped"}]
        # After a few refusals the calls come from a new agent, so that some budget is always just running out.
        budget = {"name": "each", "scope": "agent", "limit_usd": CALLS_PER_BUDGET * COST_NANO_USD / 1e9}
        config = provider.build_config(keys=keys[:1])
        config["workspaces"] += provider.build_config(name="thrifty", keys=keys[1:], budgets=[budget])["workspaces"]
        self._start = lambda: start_mesh(config, directory, processes=True, kafka=kafka, database=database)

    @asynccontextmanager
    async def run_under_load(self):
        async with self._exit_stack, httpx.AsyncClient(timeout=30, trust_env=False) as self._http:
            self.mesh = await self._exit_stack.enter_async_context(self._start())
            self._calling = True
            callers = [asyncio.create_task(self._send_calls(index)) for index in range(CALLER_COUNT)]
            try:
                yield self
                await self.wait_for_recovery()
                await wait_until(lambda: self.error_counts["budget_exceeded"], timeout=90)
            finally:
                self._calling = False
                await asyncio.gather(*callers)
            await wait_until(self._check_records, timeout=120)

    async def wait_for_recovery(self):
        before = len(self.acknowledged)
        await wait_until(lambda: len(self.acknowledged) > before + CALLER_COUNT, timeout=90)

    async def kill(self, service):
        pid = self.mesh.get_pid(service)
        os.kill(pid, signal.SIGKILL)
        self.kill_count += 1
        await wait_until(lambda: self.mesh.get_pid(service) != pid, timeout=90)

    async def kill_random_services(self, count):
        for service in [name for _ in range(count) for name in self.random.sample(SERVICES, len(SERVICES))][:count]:
            await asyncio.sleep(self.random.uniform(0.05, 0.5))
            await self.kill(service)

    async def kill_and_restart_mesh(self):
        for pid in (self.mesh.process.pid, *DataDir(self.mesh.data_dir).read_mesh_info().pids.values()):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        await self.mesh.process.wait()
        await self._exit_stack.aclose()
        self.mesh = await self._exit_stack.enter_async_context(self._start())

    async def pause_process(self, pid, seconds):
        os.kill(pid, signal.SIGSTOP)
        try:
            await asyncio.sleep(seconds)
        finally:
            os.kill(pid, signal.SIGCONT)

    async def _send_calls(self, index):
        while self._calling:
            try:
                await self._call("thrifty/capped" if index % 2 else "acme/open", self.random.random() < 0.5)
            except httpx.TransportError:
                self.error_counts["no connection"] += 1
                await asyncio.sleep(0.1)
            await asyncio.sleep(0.02)

    async def _call(self, key, stream):
        agent = f"{key}-{self.error_counts['budget_exceeded'] // (3 * CALLER_COUNT)}"
        body = {"model": "auto", "stream": stream, "messages": [{"role": "user", "content": agent}]}
        response = await self._post(key, "chat/completions", body | {"steproute": {"agent": agent}})
        events = [line.removeprefix("data: ") for line in response.text.splitlines() if line]
        last_event = json.loads([event for event in events if event.startswith("{")][-1], parse_float=Decimal)
        if "error" in last_event:
            self.error_counts[last_event["error"]["code"]] += 1
            await asyncio.sleep(0.1)
            return
        assert not stream or events[-1] == "[DONE]"
        call_id = last_event["routing"]["call_id"]
        self.delivered[call_id] = last_event["routing"]["cost_usd"]
        # Twice, as a client does that missed the first acknowledgement.
        for _ in range(2):
            if (await self._post(key, "outcomes", {"call_id": call_id, "json_valid": True})).is_success:
                self.acknowledged.add(call_id)

    async def _post(self, key, path, body):
        headers = {"x-api-key": self.mesh.keys[key]}
        return await self._http.post(f"{self.mesh.http_url}/v1/{path}", json=body, headers=headers)

    async def _check_records(self):
        calls = await self.mesh.run_sql("SELECT call_id, status, toString(cost_usd) AS cost FROM calls")
        assert len({row["call_id"] for row in calls}) == len(calls)
        recorded = {row["call_id"]: Decimal(row["cost"]) for row in calls if row["status"] == "answered"}
        assert not self.delivered.items() - recorded.items()
        outcomes = Counter(row["call_id"] for row in await self.mesh.run_sql("SELECT call_id FROM outcomes"))
        assert {outcomes[call_id] for call_id in self.acknowledged} == {1}
        # What the provider served is what was spent, whatever became of the reply.
        served_counts = [count for agent, count in self._provider.request_counts.items() if agent.startswith("thrifty")]
        assert 0 < max(served_counts) <= CALLS_PER_BUDGET
        assert not self.error_counts["internal"]
        return True


@asynccontextmanager
async def start_database_proxy(database):
    """Yield the URL of `database` behind a `TcpProxy`, and the proxy."""
    url = urlsplit(database)
    proxy = TcpProxy(url.port)
    server = await asyncio.start_server(proxy.handle_connection, "127.0.0.1", 0)
    try:
        yield database.replace(f":{url.port}/", f":{server.sockets[0].getsockname()[1]}/"), proxy
    finally:
        server.close()
