"""Serialization of events into batches that each fit one Kafka message."""

from collections.abc import Iterable, Iterator

from google.protobuf.message import DecodeError, Message

from steproute.events.v1.events_pb2 import Event, PackedEvents

# A broker rejects a message of more than 1 MiB by default.
MAX_BATCH_BYTES = 900_000
FRAME_BYTES = 4
MAP_ENTRY_BYTES = 128


def serialize_event(event: Event) -> bytes:
    """Serialize `event`, truncating its longest strings and lists until it fits `MAX_BATCH_BYTES`."""
    payload = event.SerializeToString()
    max_length = MAX_BATCH_BYTES
    while len(payload) > MAX_BATCH_BYTES:
        max_length //= 2
        event = Event.FromString(payload)
        _truncate_fields(event, max_length)
        payload = event.SerializeToString()
    return payload


def _truncate_fields(message: Message, max_length: int) -> None:
    """Truncate strings and repeated fields to `max_length`, recursively and in place, and clear oversized maps."""
    for field, value in message.ListFields():
        if field.message_type and field.message_type.GetOptions().map_entry:
            if len(value) > max_length // MAP_ENTRY_BYTES:
                value.clear()
            continue
        if field.is_repeated:
            del value[max_length:]
        if field.message_type:
            for child in value if field.is_repeated else [value]:
                _truncate_fields(child, max_length)
        elif field.type == field.TYPE_STRING and field.is_repeated:
            value[:] = [text[:max_length] for text in value]
        elif field.type == field.TYPE_STRING:
            setattr(message, field.name, value[:max_length])


def pack_batches(events: list[bytes]) -> list[bytes]:
    """Pack serialized `events` into serialized batches of about `MAX_BATCH_BYTES` at most."""
    batch = PackedEvents(events=events).SerializeToString()
    if len(batch) <= MAX_BATCH_BYTES:
        return [batch]
    return [PackedEvents(events=group).SerializeToString() for group in group_by_size(events)]


def group_by_size(payloads: Iterable[bytes]) -> Iterator[list[bytes]]:
    """Yield runs of consecutive `payloads` whose total size fits one batch."""
    group: list[bytes] = []
    size = 0
    for payload in payloads:
        if group and size + len(payload) > MAX_BATCH_BYTES:
            yield group
            group, size = [], 0
        group.append(payload)
        size += len(payload) + FRAME_BYTES
    if group:
        yield group


def merge_batches(batches: Iterable[bytes]) -> Iterator[bytes]:
    """Concatenate `batches` up to `MAX_BATCH_BYTES`. A group with a corrupt batch is yielded unmerged."""
    for group in group_by_size(batches):
        try:
            for batch in group:
                PackedEvents.FromString(batch)
        except DecodeError:
            yield from group
        else:
            yield b"".join(group)


def recover_events(batch: bytes) -> tuple[list[Event], list[bytes]]:
    """Return the events that can be parsed from a corrupt `batch`, and the payloads that cannot."""
    try:
        payloads = PackedEvents.FromString(batch).events
    except DecodeError:
        return [], [batch]
    events, corrupt_payloads = [], []
    for payload in payloads:
        try:
            events.append(Event.FromString(payload))
        except DecodeError:
            corrupt_payloads.append(payload)
    return events, corrupt_payloads
