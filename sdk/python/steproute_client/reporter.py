"""Sends outcomes from a background thread, so that `report` neither blocks nor raises."""

import atexit
import itertools
import logging
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

import grpc

from steproute_client.connection import Connection
from steproute_client.errors import INITIAL_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS, SteprouteError, convert_rpc_error
from steproute_client_gen.common.v1.outcome_pb2 import Outcome
from steproute_client_gen.router.v1.router_pb2 import ReportOutcomeRequest
from steproute_client_gen.router.v1.router_pb2_grpc import RouterServiceStub

MAX_QUEUED_OUTCOMES = 100_000
MAX_BATCH_SIZE = 1000
SEND_TIMEOUT_SECONDS = 10.0
FLUSH_TIMEOUT_SECONDS = 5.0
IDLE_TIMEOUT_SECONDS = 30.0

log = logging.getLogger("steproute")

type Sender = Callable[[list[Outcome]], None]
"""Sends one batch, or raises `SteprouteError`."""


@contextmanager
def open_grpc_sender(connection: Connection) -> Iterator[Sender]:
    with connection.open_channel() as channel:
        report = RouterServiceStub(channel).ReportOutcome

        def send_batch(outcomes: list[Outcome]) -> None:
            try:
                report(ReportOutcomeRequest(outcomes=outcomes), SEND_TIMEOUT_SECONDS, connection.metadata)
            except grpc.RpcError as failure:
                raise convert_rpc_error(failure) from None

        yield send_batch


class OutcomeReporter:
    """A FIFO queue of outcomes, and the thread that sends them. The thread exits after `IDLE_TIMEOUT_SECONDS`."""

    def __init__(self, open_sender: Callable[[], AbstractContextManager[Sender]]) -> None:
        self._open_sender = open_sender
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._condition = threading.Condition()
        self._queue: deque[Outcome] = deque()
        self._has_worker = self._closed = self._overflowing = False

    def add(self, outcome: Outcome) -> None:
        with self._get_process_condition():
            if self._closed:
                log.warning("An outcome was dropped: the client is closed.")
            elif len(self._queue) < MAX_QUEUED_OUTCOMES:
                self._queue.append(outcome)
                self._condition.notify_all()
                if not self._has_worker:
                    threading.Thread(target=self._run_worker, name="steproute-outcomes", daemon=True).start()
                    self._has_worker = True
                    atexit.register(self.close)
            elif not self._overflowing:
                self._overflowing = True
                log.warning("Outcomes are being dropped: %d are already queued for the router.", MAX_QUEUED_OUTCOMES)

    def flush(self, timeout: float) -> bool:
        with self._get_process_condition():
            return self._condition.wait_for(lambda: not self._queue, timeout)

    def close(self) -> None:
        with self._get_process_condition():
            if not self._closed and not self.flush(FLUSH_TIMEOUT_SECONDS):
                log.warning(
                    "%d outcomes were dropped: the router did not accept them before the flush timeout.",
                    len(self._queue),
                )
            self._closed = True
            self._condition.notify_all()

    def _get_process_condition(self) -> threading.Condition:
        if self._pid != os.getpid():  # a forked child has no thread, and its parent sends the queued outcomes
            self._reset()
        return self._condition

    def _run_worker(self) -> None:
        with self._open_sender() as send_batch:
            while batch := self._wait_for_batch():
                self._send_or_bisect(send_batch, batch)
                with self._condition:
                    for _ in batch:
                        self._queue.popleft()
                    self._overflowing = False
                    self._condition.notify_all()

    def _wait_for_batch(self) -> list[Outcome]:
        with self._condition:
            self._condition.wait_for(lambda: self._queue or self._closed, IDLE_TIMEOUT_SECONDS)
            if self._queue and not self._closed:
                return list(itertools.islice(self._queue, MAX_BATCH_SIZE))
            self._has_worker = False
            atexit.unregister(self.close)
            return []

    def _send_or_bisect(self, send_batch: Sender, batch: list[Outcome]) -> None:
        error = self._send_with_retries(send_batch, batch)
        if error and error.reason in ("INVALID_REQUEST", "REQUEST_TOO_LARGE") and len(batch) > 1:
            # The router accepts or rejects a batch atomically, so bisect it to drop only the invalid outcomes.
            self._send_or_bisect(send_batch, batch[: len(batch) // 2])
            self._send_or_bisect(send_batch, batch[len(batch) // 2 :])
        elif error:
            log.warning("%d outcomes were rejected: %s", len(batch), error)

    def _send_with_retries(self, send_batch: Sender, batch: list[Outcome]) -> SteprouteError | None:
        """Retries until `batch` is accepted or the client closes. Returns the error if it is not retryable."""
        backoff = INITIAL_BACKOFF_SECONDS
        while not self._closed:
            try:
                send_batch(batch)
                break
            except SteprouteError as failure:
                error = failure
            if not error.retryable:
                return error
            with self._condition:
                self._condition.wait_for(lambda: self._closed, max(backoff, error.retry_after))
            backoff = min(backoff * 2, MAX_BACKOFF_SECONDS / 2)
        return None
