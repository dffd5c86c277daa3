"""Builds requests from the clients' arguments and the current scope."""

from collections.abc import Mapping, Sequence
from typing import Literal

from steproute_client import messages as pb
from steproute_client.scopes import KINDS, MODES, Position, current, map_enum_names, validate_choice

PromptLike = str | Sequence[pb.Message] | pb.Prompt
Verdict = Literal["accepted", "edited", "rejected"]

VERDICTS = map_enum_names(pb.Verdict, "VERDICT_")


def build_prompt(prompt: PromptLike) -> pb.Prompt:
    if isinstance(prompt, str):
        return pb.Prompt(messages=[pb.Message(role=pb.ROLE_USER, text=prompt)])
    return prompt if isinstance(prompt, pb.Prompt) else pb.Prompt(messages=prompt)


def build_request[Request: (pb.RouteRequest, pb.RouteStreamRequest, pb.DecideRequest)](
    request_type: type[Request], prompt: PromptLike, model: str, overrides: pb.Annotations | None
) -> Request:
    request = request_type(model=model, prompt=build_prompt(prompt))
    fill_annotations(request.annotations, overrides)
    return request


def fill_annotations(annotations: pb.Annotations, overrides: pb.Annotations | None) -> None:
    """Fills `annotations` from the scope, then `overrides`. Another step id becomes a child of the scope's step."""
    position = current()
    if position.run_id:
        annotations.run.id, annotations.agent, annotations.user = position.run_id, position.agent, position.user
    if overrides and overrides.run.id not in ("", position.run_id):
        pass  # the scope's step belongs to another run
    elif overrides and overrides.step.id not in ("", position.step_id):
        annotations.step.parent = position.step_id
    elif position.step_id:
        _fill_step(annotations.step, position)
    if overrides:
        annotations.MergeFrom(overrides)


def _fill_step(step: pb.Step, position: Position) -> None:
    step.id, step.parent, step.min_score, step.reviews = (
        position.step_id,
        position.parent,
        position.min_score,
        position.reviews,
    )
    step.compare.extend(position.compare)
    step.kind, step.mode = KINDS.get(position.kind, 0), MODES.get(position.mode, 0)


def build_outcome(
    call: str | Position | None, verdict: Verdict | None, score: float | None, signals: Mapping[str, bool | None]
) -> pb.Outcome:
    if isinstance(call, str):
        outcome = pb.Outcome(call_id=call)
    else:
        position = current() if call is None else call
        outcome = pb.Outcome(run_id=position.run_id, step_id=position.step_id)
    if not (outcome.call_id or outcome.run_id):
        raise ValueError("Name the call by its id, or report inside its step or run.")
    set_signals = {name: bool(value) for name, value in signals.items() if value is not None}
    if not (set_signals or verdict or score is not None):
        raise ValueError(f"Provide at least one of {', '.join(signals)}, score and verdict.")
    for name, value in set_signals.items():
        setattr(outcome, name, value)
    if score is not None:
        outcome.score = score
    outcome.verdict = VERDICTS.get(validate_choice("verdict", verdict, VERDICTS), 0)
    return outcome
