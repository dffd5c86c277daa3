"""Prints the console's lib/enums.js: the values of the proto enums, as HTTP and YAML spell them."""

import json
import re
from collections.abc import Iterator

from google.protobuf.descriptor import EnumDescriptor

from steproute.admin.v1 import config_pb2
from steproute.common.v1 import access_pb2, labels_pb2
from steproute.events.v1 import events_pb2

ENUMS_BY_EXPORT: dict[str, EnumDescriptor] = {
    "BUDGET_SCOPES": config_pb2.BudgetScope.DESCRIPTOR,
    "CALL_STATUSES": events_pb2.CallStatus.DESCRIPTOR,
    "CAPABILITIES": labels_pb2.Capability.DESCRIPTOR,
    "CLASSIFIER_SOURCES": labels_pb2.ClassifierSource.DESCRIPTOR,
    "COHORTS": events_pb2.Cohort.DESCRIPTOR,
    "FOCUSES": config_pb2.Focus.DESCRIPTOR,
    "ROLES": access_pb2.Access.DESCRIPTOR,
    "STEP_CLASSES": labels_pb2.StepClass.DESCRIPTOR,
    "STRATEGIES": labels_pb2.Strategy.DESCRIPTOR,
    "TASK_TYPES": labels_pb2.TaskType.DESCRIPTOR,
    "THINKING": labels_pb2.Thinking.DESCRIPTOR,
    "THINKING_SOURCES": labels_pb2.ThinkingSource.DESCRIPTOR,
    "TIERS": labels_pb2.Tier.DESCRIPTOR,
}
HYPHENATED_ENUMS = ["PROVIDER_KIND", "STEP_CLASS"]


def list_value_names(enum: EnumDescriptor) -> list[str]:
    """Return the values of `enum` except the unspecified one, in lower case and without their common prefix."""
    prefix = re.sub(r"\B(?=[A-Z])", "_", enum.name).upper()
    separator = "-" if prefix in HYPHENATED_ENUMS else "_"
    names = (value.name.removeprefix(f"{prefix}_") for value in enum.values if value.number)
    return [name.lower().replace("_", separator) for name in names]


def render_lines() -> Iterator[str]:
    yield "// Generated from protos/ by `make generate` (gen/console_enums.py). Do not edit.\n"
    for export_name, enum in ENUMS_BY_EXPORT.items():
        yield f"export const {export_name} = {json.dumps(list_value_names(enum))};"
    yield f"\nexport const HYPHENATED_ENUMS = {json.dumps(HYPHENATED_ENUMS)};"


if __name__ == "__main__":
    print(*render_lines(), sep="\n")
