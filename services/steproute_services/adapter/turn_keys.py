"""Storage keys for the reasoning state of an assistant turn.

Providers reuse tool call ids, and callers reuse run ids. A key therefore covers the conversation's owner and all that
the model had read, so a request can only find reasoning about content that it already holds.
"""

from collections.abc import Iterable

from steproute.adapter.v1.adapter_pb2 import ConversationOwner
from steproute.common.v1 import conversation_pb2 as pb
from steproute_services.common.prefix_hash import PrefixHasher
from steproute_services.wire.json_values import build_tool_call_key, dump_json, try_parse_json_object

TOKEN_FIELDS = ("signature", "data", "encrypted_content")
ANY_DECLARED_RUN = None


class TurnKeys:
    """The storage keys of one prompt. Request turns in ascending order, as the prefix is hashed incrementally."""

    def __init__(self, workspace: str, owner: ConversationOwner, prompt: pb.Prompt) -> None:
        self._scope = (workspace, owner.key, owner.user)
        run_ids = (owner.run_id, ANY_DECLARED_RUN) if owner.run_id else ("",)
        self._turn_scopes = [dump_json([self._scope, "turn", run_id]) for run_id in run_ids]
        self._hasher = PrefixHasher(prompt)

    def get_state_key(self, reasoning: pb.Reasoning) -> str | None:
        """Return the key for the opaque token in `reasoning`, or None. Clients reorder and drop its other fields."""
        state = try_parse_json_object(reasoning.state_json) if reasoning.state_json else None
        if state and any(tokens := [str(state.get(name) or "") for name in TOKEN_FIELDS]):
            return dump_json([self._scope, "state", tokens])
        return None

    def get_turn_keys(self, index: int, parts: Iterable[pb.Part]) -> list[str]:
        """Return the keys for the turn at `index`; none if it has no tool call.

        The first includes the declared run, which separates conversations with identical content. The second serves
        a conversation that continues in another declared run.
        """
        calls = [build_tool_call_key(part.tool_call) for part in parts if part.HasField("tool_call")]
        if not calls:
            return []
        turn = self._hasher.hash_prefix(index) + "\0".join(calls)
        return [scope + turn for scope in self._turn_scopes]
