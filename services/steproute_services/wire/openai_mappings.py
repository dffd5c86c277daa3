"""Enum names shared by the Chat and Responses formats, for ingress and egress."""

from steproute.common.v1 import conversation_pb2 as pb

TOOL_MODE_NAMES = {pb.TOOL_MODE_AUTO: "auto", pb.TOOL_MODE_NONE: "none", pb.TOOL_MODE_REQUIRED: "required"}
TOOL_MODE_BY_NAME = {name: mode for mode, name in TOOL_MODE_NAMES.items()}

# The Responses API rejects a lower output limit.
MIN_OUTPUT_TOKENS = 16
