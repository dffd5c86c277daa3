"""Label constants shared by the services."""

from steproute.common.v1 import labels_pb2 as pb

MAX_COMPLEXITY = 5
HIGH_RISK = frozenset({pb.STEP_CLASS_PLANNER, pb.STEP_CLASS_CODER, pb.STEP_CLASS_CRITIC})
"""Step classes whose errors affect the rest of a run. They are never routed to a cheaper tier."""
LOW_RISK = frozenset({pb.STEP_CLASS_TOOL_ARG_FORMATTER, pb.STEP_CLASS_SUMMARISER, pb.STEP_CLASS_EXTRACTOR})
