"""The state of one call as it passes through the pipeline."""

import time

from steproute.common.v1.conversation_pb2 import Prompt
from steproute.common.v1.errors_pb2 import ERROR_REASON_FORBIDDEN
from steproute.common.v1.routing_pb2 import Dispatched
from steproute.events.v1.events_pb2 import Event
from steproute.router.v1.router_pb2 import DecideRequest, RouteRequest, RouteStreamRequest
from steproute_services.common.errors import SteprouteError
from steproute_services.common.ids import DEFAULT_AGENT, MAX_ID_LENGTH
from steproute_services.common.snapshot import WorkspaceView
from steproute_services.mesh.access import Caller
from steproute_services.router.billing_header import pop_billing_header

type Request = RouteRequest | RouteStreamRequest | DecideRequest

GRPC_INGRESS = "grpc"
DEFAULT_DEADLINE_SECONDS = 600.0
MAX_DEADLINE_SECONDS = 3600.0


def require_workspace(caller: Caller) -> WorkspaceView:
    """Return the caller's workspace; raise `forbidden` for the service token, which has none."""
    if caller.workspace is None:
        raise SteprouteError(ERROR_REASON_FORBIDDEN, "This needs a workspace's key; the service token has none.")
    return caller.workspace


class Call:
    """One call's request, deadline and record. Stages write to `record` directly, so a failure finds it current."""

    def __init__(self, caller: Caller, request: Request, call_id: str, ingress: str, *, streamed: bool) -> None:
        self.view = require_workspace(caller)
        assert caller.key is not None
        self.key = caller.key
        self.id = call_id
        self.traceparent = caller.traceparent
        self.model = request.model or "auto"
        self.billing_header = pop_billing_header(request.prompt)
        self.set_prompt(request.prompt)
        self.has_annotations = request.HasField("annotations")
        self.annotations = request.annotations
        self.step = self.annotations.step
        self.agent = self.annotations.agent[:MAX_ID_LENGTH] or self.key.agent or DEFAULT_AGENT
        self.is_concurrent = False
        """Whether other calls were in flight when this one arrived."""
        self.is_record_committed = False
        """Whether the final record has been appended to the event log."""
        self.rate_limit_pending = self.key.requests_per_minute > 0
        """Whether the call still has to be counted against its key's rate limit."""
        self.classification_settled = False
        """Whether the completion's reservation has replaced the classification's."""
        self.tight_token_bound = 0
        """The result of `compute_tight_token_bound`; 0 until a cap or a budget needs it."""
        self.reserved_credit = 0
        """The agent's credit that is reserved for attempts on the platform's keys, in nano-dollars."""
        self.unserved_result: Dispatched | None = None
        """The attempts and cost of a cascade's members whose completion is not the response."""
        self._start_time = time.monotonic()
        timeout_seconds = DEFAULT_DEADLINE_SECONDS if caller.remaining_seconds is None else caller.remaining_seconds
        self._deadline = self._start_time + min(timeout_seconds, MAX_DEADLINE_SECONDS)

        self.event = event = Event()
        event.id, event.time_unix_micros, event.workspace = call_id, time.time_ns() // 1000, self.view.name
        self.record = record = event.call
        self.routing = record.routing
        self.routing.call_id = call_id
        record.config_version = self.view.version
        record.key = self.key.name
        record.team = self.key.team
        record.agent = self.agent
        if self.has_annotations:
            record.user = self.annotations.user[:MAX_ID_LENGTH]
        record.requested_model = self.model[:MAX_ID_LENGTH]
        record.door = ingress
        record.streamed = streamed

    def set_prompt(self, prompt: Prompt) -> None:
        self.prompt = prompt
        self.messages = prompt.messages[:]
        """On the hot path, `[:]` avoids the `IndexError` that ends each iteration over a repeated field."""
        self.roles = [message.role for message in self.messages]

    def restore_record(self, serialized_record: bytes) -> None:
        """Roll `record` back to `serialized_record`, an earlier serialization of it."""
        self.record.ParseFromString(serialized_record)
        self.routing = self.record.routing

    @property
    def unserved_cost(self) -> int:
        return 0 if self.unserved_result is None else self.unserved_result.cost_nano_usd

    @property
    def remaining_seconds(self) -> float:
        return self._deadline - time.monotonic()

    @property
    def remaining_ms(self) -> int:
        return max(int((self._deadline - time.monotonic()) * 1000), 1)

    @property
    def elapsed_ms(self) -> int:
        return int((time.monotonic() - self._start_time) * 1000)
