"""How one model deviates from its wire format, from `providers/quirks.toml` and the operator's overrides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

Condition = Literal["always", "without_thinking", "never"]
ThinkingSetting = str | int

THINKING_BUDGETS = ("none", "low", "medium", "high")
FINER_EFFORTS = {"minimal": "none", "xhigh": "high", "max": "high"}


@dataclass(frozen=True, slots=True)
class Quirks:
    thinking: Mapping[str, ThinkingSetting] = field(default_factory=dict)
    """The provider's value for each supported budget: a name, a token count, or "" to send nothing."""
    finer_efforts: Sequence[str] = ()
    """The keys of `FINER_EFFORTS` that the model accepts, for a caller that requests one."""
    thinks_by_default: bool = False
    sampling: Condition = "always"
    """When the model accepts sampling fields such as `temperature`."""
    extended_sampling: bool = True
    """Whether a Chat model accepts the sampling fields that compatible servers add, such as `top_k`."""
    multiple_choices: bool = True
    """Whether a Chat model accepts `n`."""
    tools: Literal[Condition, "without_setting"] = "always"
    """`without_setting` is for a model that accepts tools only when it is sent no thinking setting."""
    forced_tools: Condition = "always"
    prefill: Condition = "always"
    """When the model accepts a conversation that ends with an assistant turn."""
    stop_sequences: int = 4
    """The maximum number of stop sequences."""
    json_schema: Literal["enforced", "masked", "json_object", "without_tools", "never"] = "enforced"
    """`masked` is for servers that constrain the tokens without showing the model the schema.

    `json_object` is for those that enforce JSON syntax and reject a schema.
    """
    small_schemas: bool = False
    """Whether the model limits the strict tools, optional properties and unions in one request."""
    cache_markers: bool = False
    single_system: bool = False
    """Whether the model reads only one system message, which must come first."""
    isolated_results: bool = False
    """Whether a user turn with tool results may contain nothing else."""
    call_ids: Literal["portable", "unchanged", "nine_characters"] = "portable"
    needs_state: bool = False
    """Whether a turn with tool calls is rejected unless it has reasoning state or a placeholder."""
    binds_state: bool = False
    """Whether reasoning state is valid only while everything before it is unchanged."""
    output_limit_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    seed_field: Literal["seed", "random_seed"] = "seed"
    reasoning_field: Literal["reasoning_content", "reasoning", "none"] = "reasoning_content"
    """The Chat field for an earlier turn's reasoning, unless it arrived in the other. `none` never sends it."""
    rejected_fields: Sequence[str] = ()
    """The top-level Chat request fields that the server rejects."""
    first_token_seconds: int = 30
    """The timeout for the first token, if the model is not thinking and a fallback is available."""

    def is_thinking_enabled(self, budget: str | None) -> bool:
        """Return whether the model reasons when `budget` is requested. None selects the model's default."""
        if not (budget and self.thinking):
            return self.thinks_by_default
        return budget != "none" or "none" not in self.thinking
