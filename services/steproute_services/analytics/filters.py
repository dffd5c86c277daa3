"""Translates a report's filter into a SQL condition. User values are always bound as parameters."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from steproute.analytics.v1.reports_pb2 import Filter
from steproute.common.v1.errors_pb2 import ErrorReason
from steproute.events.v1.events_pb2 import CallStatus, Cohort
from steproute_services.analytics.partition import MAX_TIMESTAMP_MICROS
from steproute_services.common import enum_codec
from steproute_services.common.errors import build_invalid_request_error

# Each is a column of `call_records`.
DIMENSIONS = (
    *("team", "user", "agent", "step_id", "run_id", "model", "provider", "key", "prompt_size", "task_type"),
    *("step_class", "tier", "thinking", "thinking_source", "classifier", "status", "error", "door", "cohort"),
)
_ENUM_CODECS: dict[str, enum_codec.EnumCodec[Any]] = {
    "task_type": enum_codec.TASK_TYPE,
    "step_class": enum_codec.STEP_CLASS,
    "tier": enum_codec.TIER,
    "thinking": enum_codec.THINKING,
    "thinking_source": enum_codec.THINKING_SOURCE,
    "classifier": enum_codec.CLASSIFIER_SOURCE,
    "status": enum_codec.EnumCodec(CallStatus),
    "error": enum_codec.EnumCodec(ErrorReason),
    "cohort": enum_codec.EnumCodec(Cohort),
}
MAX_VALUE_CHARACTERS = 1024
DEFAULT_PAGE_SIZE = 50
MAX_PAGE_SIZE = 500

IN_WORKSPACE = "workspace = {workspace:String}"
IN_PERIOD = "time >= fromUnixTimestamp64Micro({start:Int64}) AND time < fromUnixTimestamp64Micro({end:Int64})"


@dataclass(frozen=True)
class CallFilter:
    """Selects one workspace's calls by dimension `values` and by time, from `start_micros` to `end_micros`."""

    workspace: str
    values: Mapping[str, str]
    start_micros: int = 0
    end_micros: int = MAX_TIMESTAMP_MICROS
    """Exclusive."""

    @classmethod
    def from_proto(cls, workspace: str, requested_filter: Filter) -> Self:
        values = {
            validate_dimension(name): _normalize_value(name, value) for name, value in requested_filter.where.items()
        }
        start = requested_filter.start_time.seconds * 10**6 + requested_filter.start_time.nanos // 1000
        end = requested_filter.end_time.seconds * 10**6 + requested_filter.end_time.nanos // 1000
        if not requested_filter.HasField("end_time"):
            end = max(start, MAX_TIMESTAMP_MICROS)
        if requested_filter.HasField("start_time") and start > end:
            raise build_invalid_request_error("The filter's start_time is after its end_time.")
        return cls(workspace, values, *(min(max(time, 0), MAX_TIMESTAMP_MICROS) for time in (start, end)))

    @property
    def where_sql(self) -> str:
        return f"{IN_WORKSPACE} AND {IN_PERIOD} AND {self.dimensions_sql}"

    @property
    def dimensions_sql(self) -> str:
        return " AND ".join(f"{name} = {{is_{name}:String}}" for name in self.values) or "1"

    def build_parameters(self, **extra: object) -> dict[str, object]:
        """Return the query parameters that `where_sql` refers to, plus `extra`."""
        values = {f"is_{name}": value for name, value in self.values.items()}
        return {"workspace": self.workspace, "start": self.start_micros, "end": self.end_micros, **values, **extra}

    def intersect_period(self, start_micros: int, end_micros: int) -> Self:
        return replace(
            self, start_micros=max(self.start_micros, start_micros), end_micros=min(self.end_micros, end_micros)
        )


def validate_dimension(name: str) -> str:
    """Return `name` if it is in `DIMENSIONS`, which makes it safe to interpolate into SQL; otherwise reject it."""
    if name not in DIMENSIONS:
        hint = enum_codec.format_suggestion(name, DIMENSIONS) or "."
        raise build_invalid_request_error(f"{name[:80]!r} is not one of the dimensions {', '.join(DIMENSIONS)}{hint}")
    return name


def _normalize_value(name: str, value: str) -> str:
    """Return `value` as dimension `name` stores it. An unknown enum name is rejected, as it would match no row."""
    if not (value and (codec := _ENUM_CODECS.get(name))):
        return validate_length(name, value)
    try:
        return str(codec.names[codec.parse(value)])
    except ValueError as error:
        raise build_invalid_request_error(f"{name}: {error}") from None


def validate_length(name: str, value: str) -> str:
    """Return `value`, or reject it if it is longer than `MAX_VALUE_CHARACTERS`."""
    if len(value) > MAX_VALUE_CHARACTERS:
        raise build_invalid_request_error(f"The {name} is longer than {MAX_VALUE_CHARACTERS} characters.")
    return value


def clamp_page_size(requested_size: int) -> int:
    """Return `requested_size` capped at `MAX_PAGE_SIZE`, or `DEFAULT_PAGE_SIZE` for 0."""
    return min(requested_size or DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE)
