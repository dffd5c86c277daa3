"""Orders a model's deployments so that new conversations follow the weights, and later turns keep their prompt cache.

The order is a function of the conversation's opening messages (weighted rendezvous hashing), so replicas agree on it
without shared state, and removing a deployment moves only its own conversations.
"""

import math
from collections.abc import Iterable

from cachetools import FIFOCache
from xxhash import xxh3_64_intdigest

from steproute.adapter.v1.adapter_pb2 import DispatchRequest
from steproute.admin.v1.config_pb2 import Deployment
from steproute.common.v1.conversation_pb2 import ROLE_ASSISTANT, ROLE_SYSTEM
from steproute_services.common.conversation import get_text

MAX_TRACKED_TURNS = 100_000
FLOAT_BITS = 52


class AffinityKeys:
    def __init__(self) -> None:
        self._call_ids = FIFOCache[tuple[int, int, str], str](MAX_TRACKED_TURNS)

    def assign_key(self, request: DispatchRequest) -> int:
        """Return the hash of the conversation's opening, or of the call id if another call has had the same turn.

        Conversations with identical openings, such as a few-shot prompt's, would otherwise all select one deployment.
        """
        key = hash_opening(request)
        turn = (key, len(request.prompt.messages), request.chain[0].model)
        first_call_id = self._call_ids.setdefault(turn, request.call_id)
        return key if first_call_id == request.call_id else xxh3_64_intdigest(request.call_id.encode())


def hash_opening(request: DispatchRequest) -> int:
    """Return a hash of the owner and the messages before the first assistant turn.

    It omits system messages and the run, which may change between turns.
    """
    fields = [request.workspace, request.owner.key, request.owner.user]
    for message in request.prompt.messages:
        if message.role == ROLE_ASSISTANT:
            break
        if message.role != ROLE_SYSTEM:
            fields.append(get_text(message))
    return xxh3_64_intdigest("\0".join(fields).encode())


def rank_deployments(deployments: Iterable[Deployment], affinity_key: int, previous_name: str = "") -> list[str]:
    """Return the names of `deployments` by preference: `previous_name`, then by weighted hash, with weight 0 last."""

    ranks = []
    for deployment in deployments:
        name = deployment.name
        digest = xxh3_64_intdigest(name.encode(), affinity_key) >> (64 - FLOAT_BITS)
        score = deployment.weight / -math.log((digest + 0.5) / 2**FLOAT_BITS)
        ranks.append((name == previous_name, score, digest, name))
    return [rank[-1] for rank in sorted(ranks, reverse=True)]
