"""The bounded queue of `ProbeRequest`s that are waiting for a round."""

import asyncio
from collections import Counter, deque

import structlog

from steproute.discovery.v1.discovery_pb2 import ProbeRequest
from steproute_services.common.errors import SteprouteError
from steproute_services.discovery.exploration.rounds import run_round
from steproute_services.discovery.persistence.store import DiscoveryStore
from steproute_services.mesh.node import Node
from steproute_services.routing.learning_eligibility import get_step_key

MAX_CONCURRENT_STEPS = 64
MAX_CONCURRENT_STEPS_PER_WORKSPACE = 16
MAX_QUEUED_PER_STEP = 8
MAX_QUEUED_BYTES = 64 * 1024 * 1024


class ProbeQueue:
    """Runs one round at a time per step, as each round's grades determine the next round's candidates."""

    def __init__(self, node: Node, store: DiscoveryStore) -> None:
        self._peers = node.peers
        self._store = store
        self._queues: dict[tuple[str, str, str], deque[tuple[ProbeRequest, int]]] = {}
        self._queued_bytes = 0
        self._active_step_counts = Counter[str]()
        self._workers: set[asyncio.Task[None]] = set()
        self._stopped = False
        node.drain_callbacks.append(self._stop_workers)

    def enqueue_request(self, request: ProbeRequest) -> bool:
        """Queue `request`, or drop it if a limit is reached. False means that the whole workspace should back off."""
        workspace, size = request.subject.workspace, request.ByteSize()
        key = get_step_key(request)
        if self._stopped or self._queued_bytes + size > MAX_QUEUED_BYTES:
            return False
        if key not in self._queues:
            if (
                len(self._queues) >= MAX_CONCURRENT_STEPS
                or self._active_step_counts[workspace] >= MAX_CONCURRENT_STEPS_PER_WORKSPACE
            ):
                return False
            self._queues[key] = deque()
            self._active_step_counts[workspace] += 1
            self._workers.add(worker := asyncio.create_task(self._drain_queue(key)))
            worker.add_done_callback(self._workers.discard)
        if not self.is_step_queue_full(request):
            self._queues[key].append((request, size))
            self._queued_bytes += size
        return True

    def is_step_queue_full(self, request: ProbeRequest) -> bool:
        return len(self._queues.get(get_step_key(request), ())) >= MAX_QUEUED_PER_STEP

    async def _drain_queue(self, key: tuple[str, str, str]) -> None:
        queue = self._queues[key]
        while queue and not self._stopped:
            request, size = queue.popleft()
            try:
                await run_round(self._peers, self._store, request)
            except SteprouteError as error:
                structlog.get_logger().debug("round dropped", cause=str(error))
            except Exception:
                structlog.get_logger().exception("round failed")
            self._queued_bytes -= size
        del self._queues[key]
        self._active_step_counts[key[0]] -= 1

    async def _stop_workers(self) -> None:
        """Cancel the workers, and wait until their rounds have released their reservations."""
        self._stopped = True
        for worker in self._workers:
            worker.cancel()
        await asyncio.gather(*self._workers, return_exceptions=True)
