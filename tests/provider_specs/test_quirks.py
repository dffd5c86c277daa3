import pytest

from steproute_services.providers.quirks import QUIRK_ENTRIES, validate_overrides


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"samplng": "never"}, "did you mean 'sampling'"),
        ({"sampling": False}, "always, without_thinking, never"),
        ({"cache_markers": "yes"}, "true or false"),
        ({"stop_sequences": 1.5}, "non-negative integer"),
        ({"thinking": {"huge": "x"}}, "none, low, medium, high"),
        ({"thinking": {"low": -1}}, "thinking.low"),
        ({"finer_efforts": "max"}, "must list"),
        ({"like": 4}, "model id"),
    ],
)
def test_invalid_override_is_named_in_the_error(overrides, message):
    with pytest.raises(ValueError, match=message):
        validate_overrides(overrides)


@pytest.mark.parametrize("entry", QUIRK_ENTRIES, ids=lambda entry: entry["match"][:30])
def test_table_entries_pass_override_validation(entry):
    assert validate_overrides({name: entry[name] for name in entry.keys() - {"formats", "match"}}) is None
