"""Totals that the report shows and no decision depends on. Each `field(name=...)` is a stored JSON key."""

from collections.abc import Iterable

from msgspec import Struct, field

from steproute.common.v1.routing_pb2 import Routing


class CascadeUsage(Struct):
    """Totals over the calls that one cascade has served."""

    call_count: int = field(name="calls", default=0)
    agreed_count: int = field(name="agreed", default=0)
    added_latency_ms: int = field(name="added_latency_ms", default=0)
    cost: int = field(name="cost", default=0)

    def add_calls(self, calls: Iterable[Routing]) -> None:
        for call in calls:
            self.call_count += 1
            self.agreed_count += call.cascade.agreed
            self.added_latency_ms += call.cascade.added_latency_ms
            self.cost += call.cost_nano_usd
