"""Public names of enum values in HTTP, YAML and SQL: `TASK_TYPE_CODE` is `code`."""

import difflib
import re
from collections.abc import Iterable
from typing import Protocol

from google.protobuf.descriptor import EnumDescriptor

from steproute.common.v1 import access_pb2, conversation_pb2, labels_pb2, outcome_pb2, routing_pb2


class ProtoEnum[Number: int](Protocol):
    @property
    def DESCRIPTOR(self) -> EnumDescriptor: ...

    def Value(self, name: str) -> Number: ...


class EnumCodec[Value: int]:
    """Maps one enum's public names to `values`, and its values to `names`. The unspecified value's name is `None`."""

    def __init__(self, enum: ProtoEnum[Value], separator: str = "_") -> None:
        prefix = re.sub(r"(?<!^)(?=[A-Z])", "_", enum.DESCRIPTOR.name).upper() + "_"
        self.values: dict[str, Value] = {
            value.name.removeprefix(prefix).lower().replace("_", separator): enum.Value(value.name)
            for value in enum.DESCRIPTOR.values
            if value.number
        }
        self.names: dict[int, str | None] = {0: None} | {value: name for name, value in self.values.items()}
        self._separator = separator

    def parse(self, name: str) -> Value:
        """Return the value of `name`, ignoring case and `-` versus `_`. Raise `ValueError` listing the valid names."""
        value = self.values.get(name.strip().lower().replace("-", "_").replace("_", self._separator))
        if value is None:
            raise ValueError(
                f"{name[:80]!r} is not one of {', '.join(self.values)}{format_suggestion(name, self.values)}"
            )
        return value


def format_suggestion(name: str, choices: Iterable[str]) -> str:
    """Return the error message suffix `; did you mean 'x'?` for the closest of `choices`, or `""` if none is close."""
    close_matches = difflib.get_close_matches(name[:80].lower(), list(choices), n=1)
    return f"; did you mean {close_matches[0]!r}?" if close_matches else ""


BASIS = EnumCodec(routing_pb2.Basis)
CAPABILITY = EnumCodec(labels_pb2.Capability)
CLASSIFIER_SOURCE = EnumCodec(labels_pb2.ClassifierSource)
FINISH_REASON = EnumCodec(conversation_pb2.FinishReason)
ROLE = EnumCodec(access_pb2.Access)
MESSAGE_ROLE = EnumCodec(conversation_pb2.Role)
STEP_CLASS = EnumCodec(labels_pb2.StepClass, separator="-")
STRATEGY = EnumCodec(labels_pb2.Strategy)
TASK_TYPE = EnumCodec(labels_pb2.TaskType)
THINKING = EnumCodec(labels_pb2.Thinking)
THINKING_SOURCE = EnumCodec(labels_pb2.ThinkingSource)
TIER = EnumCodec(labels_pb2.Tier)
VERDICT = EnumCodec(outcome_pb2.Verdict)
