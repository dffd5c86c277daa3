"""The event log's protobuf schema, in the form that ClickHouse's `ProtobufList` format reads."""

import io
from collections.abc import Iterable

from google.protobuf import proto
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.descriptor_pb2 import FieldDescriptorProto

from steproute.events.v1.events_pb2 import Event, PackedEvents


def encode_protobuf_list(events: Iterable[Event]) -> bytes:
    output = io.BytesIO()
    proto.serialize_length_prefixed(PackedEvents(events=map(Event.SerializeToString, events)), output)
    return output.getvalue()


def build_insert_settings() -> dict[str, str]:
    """Return the ClickHouse settings that supply the `Event` schema to a `ProtobufList` insert."""
    messages: dict[str, str] = {}
    row = _declare_message(Event.DESCRIPTOR, messages)
    envelope = f"message Envelope {{ {messages.pop(row)} repeated {row} rows = 1; }}"
    return {
        "format_schema_source": "string",
        "format_schema": " ".join(['syntax = "proto3";', *messages.values(), envelope]),
        "format_schema_message_name": row,
    }


def _declare_message(message: Descriptor, messages: dict[str, str]) -> str:
    """Add the proto source of `message` and its field types to `messages`, and return its flattened name."""
    name = message.full_name.replace(".", "_")
    if name not in messages:
        fields = " ".join(_declare_field(field, messages) for field in message.fields)
        messages[name] = f"message {name} {{ {fields} }}"
    return name


def _declare_field(field: FieldDescriptor, messages: dict[str, str]) -> str:
    """Return the proto source of `field`, adding its message type, if any, to `messages`."""
    if field.message_type:
        type_name = _declare_message(field.message_type, messages)
    elif field.enum_type:
        type_name = "int32"  # so that a value from a newer producer is no error
    else:
        type_name = FieldDescriptorProto.Type.DESCRIPTOR.values_by_number[field.type].name.removeprefix("TYPE_").lower()
    label = "repeated " if field.is_repeated else "optional " if field.has_presence else ""
    return f"{label}{type_name} {field.name} = {field.number};"
