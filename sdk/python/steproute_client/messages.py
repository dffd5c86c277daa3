"""The router's messages and enum values, re-exported from the generated modules."""
# ruff: noqa: F403

from steproute_client_gen.common.v1.annotations_pb2 import *
from steproute_client_gen.common.v1.conversation_pb2 import *
from steproute_client_gen.common.v1.errors_pb2 import *
from steproute_client_gen.common.v1.labels_pb2 import *
from steproute_client_gen.common.v1.outcome_pb2 import *
from steproute_client_gen.common.v1.prices_pb2 import *
from steproute_client_gen.common.v1.routing_pb2 import *
from steproute_client_gen.router.v1.router_pb2 import *
