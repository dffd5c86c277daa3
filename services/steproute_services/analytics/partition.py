"""Partitions events by staging table. Only the envelope is validated here; ClickHouse parses the payload."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from google.protobuf.message import DecodeError

from steproute.events.v1.events_pb2 import CALL_STATUS_STARTED, CallStatus, Event, EventBatch
from steproute_services.events.serialization import recover_events

# ClickHouse's dates end in 2149, and the longest retention must fit before that.
MAX_TIMESTAMP_MICROS = 4_102_444_800_000_000
KNOWN_STATUSES = frozenset(CallStatus.values()) - {0}


@dataclass
class PartitionedEvents:
    calls: dict[tuple[str, str], Event] = field(default_factory=dict)
    """A final record replaces its start record, which halves ClickHouse's work."""
    outcomes: list[Event] = field(default_factory=list)
    discoveries: list[Event] = field(default_factory=list)
    dead_letters: list[tuple[str, bytes]] = field(default_factory=list)


def partition_events(batches: Iterable[bytes]) -> PartitionedEvents:
    """Decode serialized `EventBatch` messages and group their events by kind. Invalid ones become dead letters."""
    partitioned = PartitionedEvents()
    for batch in batches:
        try:
            events: Iterable[Event] = EventBatch.FromString(batch).events
        except DecodeError:
            events, undecodable = recover_events(batch)
            partitioned.dead_letters += [("The payload is not a protobuf Event.", payload) for payload in undecodable]
        for event in events:
            if error_message := _add_event(event, partitioned):
                partitioned.dead_letters.append((error_message, event.SerializeToString()))
    return partitioned


def _add_event(event: Event, partitioned: PartitionedEvents) -> str:
    """Add `event` to `partitioned` and return "", or return the reason that it is invalid."""
    key = event.workspace, event.id
    if not (key[0] and key[1] and 0 < event.time_unix_micros < MAX_TIMESTAMP_MICROS):
        return "id or workspace is empty, or time_unix_micros is out of range."
    kind = event.WhichOneof("payload")
    if kind == "call" and (status := event.call.status) in KNOWN_STATUSES:
        # A call that uses the classifier model has two start records, and the later one is more complete.
        if status != CALL_STATUS_STARTED or partitioned.calls.get(key, event).call.status == CALL_STATUS_STARTED:
            partitioned.calls[key] = event
    elif kind == "outcome":
        partitioned.outcomes.append(event)
    elif kind == "discovery" and (event.discovery.HasField("exploration") or event.discovery.finding.standing):
        partitioned.discoveries.append(event)
    else:
        return "The payload type or status is unknown to this version."
    return ""
