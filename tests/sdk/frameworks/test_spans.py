"""The parts that the framework integrations share."""

from steproute_client.integrations.spans import ensure_run, get_position
from steproute_client.scopes import MAX_ID_CHARACTERS


def test_framework_run_id_is_kept_unless_it_is_too_long():
    longest_id = "a" * MAX_ID_CHARACTERS
    assert ensure_run(get_position(), longest_id).run_id == longest_id
    first, second = (ensure_run(get_position(), longest_id + suffix).run_id for suffix in "12")
    assert first != second
    assert 0 < len(first) <= MAX_ID_CHARACTERS
