"""The base class of the blocking and async clients."""

from functools import partial

from google.protobuf.message import Message

from steproute_client.connection import MAX_REQUEST_BYTES, Connection, Tls
from steproute_client.errors import RetryState, SteprouteError
from steproute_client.reporter import OutcomeReporter, log, open_grpc_sender
from steproute_client.requests import Verdict, build_outcome
from steproute_client.scopes import Position


class BaseClient:
    def __init__(
        self,
        address: str | None = None,
        key: str | None = None,
        *,
        tls: Tls | None = None,
        timeout: float = 600.0,
        max_retries: int = 4,
    ) -> None:
        """`address` and `key` default to STEPROUTE_ADDRESS and STEPROUTE_KEY. It connects at the first call.

        `timeout` is in seconds, and limits a call including its retries, or an entire stream.
        """
        self._connection = Connection.from_options(address, key, tls)
        self._timeout = timeout
        self._max_retries = max_retries
        self._reporter = OutcomeReporter(partial(open_grpc_sender, self._connection))
        self._closed = False

    def report(
        self,
        call: str | Position | None = None,
        *,
        json_valid: bool | None = None,
        tool_executed: bool | None = None,
        retried: bool | None = None,
        success: bool | None = None,
        score: float | None = None,
        verdict: Verdict | None = None,
        run_id: str | int | None = None,
    ) -> None:
        """Queues an outcome. `call` is a call id, or a step's or run's `Position`, and defaults to the current one.

        `run_id`, in place of `call`, names a whole run.
        It never blocks or raises: errors are logged as warnings by the `steproute` logger.
        """
        try:
            if run_id is not None:
                if call is not None:
                    raise ValueError("Provide call or run_id, not both.")
                call = Position(str(run_id))
            signals = {"json_valid": json_valid, "tool_executed": tool_executed, "retried": retried, "success": success}
            self._reporter.add(build_outcome(call, verdict, score, signals))
        except Exception as error:
            log.warning("An outcome was dropped: %s", error)

    def _check_open(self) -> None:
        if self._closed:
            raise SteprouteError("CANCELLED", "The client is closed.")

    def _start_call(self, request: Message, timeout: float | None) -> RetryState:
        if (size := request.ByteSize()) > MAX_REQUEST_BYTES:
            raise SteprouteError("REQUEST_TOO_LARGE", f"The request has {size:,} bytes, and the limit is 32 MB.")
        return RetryState(self._timeout if timeout is None else timeout, self._max_retries)
