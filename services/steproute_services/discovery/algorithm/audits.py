"""Detects the changes in a step's traffic that raise its audit rate."""

from collections.abc import Iterable

from msgspec import Struct, field

DEFAULT_AUDIT_RATE = 0.006
TRIGGERED_AUDITS = 12  # consecutive audits after a change
_MAX_TEMPLATES = 16
_MIX_WINDOW_CALLS = 50
_MIX_DISTANCE = 0.5  # the total variation distance between two windows that counts as a change
# A signal that changes on every call would audit every call, so each signal's triggers are rate-limited.
_TRIGGER_BURST, _CALLS_PER_TRIGGER = 4, 4000


class TriggerLimit(Struct):
    """A token bucket, with time measured in the step's calls."""

    full_at: int = field(name="full_at", default=0)

    def has_token(self, call_count: int) -> bool:
        return self.full_at - call_count <= (_TRIGGER_BURST - 1) * _CALLS_PER_TRIGGER

    def take_token(self, call_count: int) -> bool:
        if available := self.has_token(call_count):
            self.full_at = max(self.full_at, call_count) + _CALLS_PER_TRIGGER
        return available


class TrafficProfile(Struct):
    """What a step's calls have looked like. It holds digests and labels, and no text."""

    templates: list[str] = field(name="templates", default_factory=list)
    template_limit: TriggerLimit = field(name="template_limit", default_factory=TriggerLimit)
    reference_mix: dict[str, int] = field(name="reference_mix", default_factory=dict)
    current_mix: dict[str, int] = field(name="current_mix", default_factory=dict)
    mix_limit: TriggerLimit = field(name="mix_limit", default_factory=TriggerLimit)

    def register_template(self, digest: str) -> bool:
        """Remember the `digest` of a prompt template and its tools, and return whether it is a change."""
        if digest in self.templates:
            return False
        self.templates = [*self.templates[1 - _MAX_TEMPLATES :], digest]
        return len(self.templates) > 1

    def register_inputs(self, input_classes: Iterable[str]) -> bool:
        """Count each call's input class, and return whether a completed window differs from the reference window."""
        changed, window_size = False, sum(self.current_mix.values())
        for input_class in input_classes:
            self.current_mix[input_class] = self.current_mix.get(input_class, 0) + 1
            window_size += 1
            if window_size == _MIX_WINDOW_CALLS:
                overlap = sum(min(count, self.reference_mix.get(name, 0)) for name, count in self.current_mix.items())
                if 1 - overlap / _MIX_WINDOW_CALLS >= _MIX_DISTANCE:
                    changed = changed or bool(self.reference_mix)
                    self.reference_mix = self.current_mix
                self.current_mix, window_size = {}, 0
        return changed
