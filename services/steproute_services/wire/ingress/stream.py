"""Encoding of a stream's deltas as an ingress format's server-sent events."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

import orjson

from steproute.common.v1 import conversation_pb2 as pb
from steproute.router.v1.router_pb2 import RouteStreamResponse
from steproute_services.common.conversation import get_streamed_text, set_streamed_text
from steproute_services.common.errors import SteprouteError
from steproute_services.wire.json_values import Json, try_parse_json_object


class PartAccumulator:
    """Accumulates the deltas of one part of a completion."""

    __slots__ = ("index", "is_started", "kind", "part", "sent_count", "text_fragments")

    def __init__(self, index: int) -> None:
        self.index = index
        self.kind: str | None = None
        self.part = pb.Part()
        """The merged fields. The streamed text is complete only after `build_part`."""
        self.text_fragments: list[str] = []
        self.sent_count = 0
        self.is_started = False

    def add(self, fragment: pb.Part) -> None:
        self.part.MergeFrom(fragment)
        self.kind = self.part.WhichOneof("content")
        if text := get_streamed_text(fragment):
            self.text_fragments.append(text)

    def is_incomplete_tool_call(self) -> bool:
        """Return whether this is a tool call whose arguments do not parse yet. Parallel calls can interleave."""
        if self.kind != "tool_call":
            return False
        may_be_complete = self.text_fragments and self.text_fragments[-1].rstrip()[-1:] in ("}", "")
        return not may_be_complete or try_parse_json_object("".join(self.text_fragments)) is None

    def build_part(self) -> pb.Part:
        set_streamed_text(self.part, "".join(self.text_fragments) or ("{}" if self.kind == "tool_call" else ""))
        return self.part


class StreamEncoder(ABC):
    """Encodes deltas as events, one part at a time, buffering the deltas of later parts until earlier ones end."""

    def __init__(self) -> None:
        self.parts: list[pb.Part] = []
        """The parts that have ended."""
        self._open_parts: dict[int, PartAccumulator] = {}

    @abstractmethod
    def encode_start(self) -> bytes: ...

    @abstractmethod
    def encode_end(self, last_message: RouteStreamResponse, routing_json: Json) -> bytes: ...

    @abstractmethod
    def encode_error(self, error: SteprouteError) -> bytes: ...

    @abstractmethod
    def _encode_part_start(self, accumulator: PartAccumulator) -> bytes:
        """Return the events that precede a part's first text. Not called for a part with no text."""

    @abstractmethod
    def _encode_part_delta(self, accumulator: PartAccumulator, text: str) -> bytes: ...

    @abstractmethod
    def _encode_part_end(self, accumulator: PartAccumulator, part: pb.Part) -> bytes: ...

    def encode_deltas(self, deltas: Iterable[pb.Delta], *, is_last: bool = False) -> bytes:
        """Return the events that `deltas` make ready, merging adjacent text. `is_last` ends every open part."""
        for delta in deltas:
            accumulator, fragment = self._open_parts.get(delta.index), delta.part
            if accumulator is None:
                if fragment.HasField("tool_call") and not fragment.tool_call.name:
                    continue  # white space after the arguments of a call that has ended
                accumulator = self._open_parts[delta.index] = PartAccumulator(delta.index)
            elif (text := fragment.text) and not fragment.native_json:
                accumulator.text_fragments.append(text)
                continue
            accumulator.add(fragment)
        if len(self._open_parts) == 1 and not is_last:
            (only_part,) = self._open_parts.values()
            return self._encode_unsent_text(only_part)
        frames = []
        while self._open_parts:
            first_part = next(iter(self._open_parts.values()))
            frames.append(self._encode_unsent_text(first_part))
            if not is_last and (len(self._open_parts) == 1 or first_part.is_incomplete_tool_call()):
                break
            if first_part.kind == "tool_call" and not first_part.text_fragments:
                first_part.text_fragments.append("{}")
                frames.append(self._encode_unsent_text(first_part))
            del self._open_parts[first_part.index]
            if first_part.kind:
                self.parts.append(part := first_part.build_part())
                frames.append(self._encode_part_end(first_part, part))
        return b"".join(frames)

    def _encode_unsent_text(self, accumulator: PartAccumulator) -> bytes:
        text = "".join(accumulator.text_fragments[accumulator.sent_count :])
        accumulator.sent_count = len(accumulator.text_fragments)
        if not text:
            return b""
        if accumulator.is_started:
            return self._encode_part_delta(accumulator, text)
        accumulator.is_started = True
        return self._encode_part_start(accumulator) + self._encode_part_delta(accumulator, text)


def merge_native_fields(fields: Json, part: pb.Part) -> Json:
    """Return `fields` merged with `part.native_json`: same-format provider fields, such as citations."""
    native = part.native_json
    return fields | orjson.loads(native) if native else fields


def encode_named_event(fields: Json) -> bytes:
    """Return a server-sent event whose name is `fields["type"]` and whose data is `fields`."""
    return b"event: %b\ndata: %b\n\n" % (fields["type"].encode(), orjson.dumps(fields))
