"""Reads the session id that a coding agent sends with every request."""

import re
from collections.abc import Mapping

from steproute_services.common.ids import MAX_ID_LENGTH

# `metadata.user_id` from Claude Code: a JSON object with `session_id` or, in older releases, `..._session_<id>`.
_METADATA_SESSION_ID = re.compile(r'(?:"session_id": ?"|_account_[\w-]{0,36}_session_)([0-9a-f-]{36})')
_MAX_METADATA_CHARS = 1000


def find_session_id(headers: Mapping[str, str], metadata: object) -> str:
    """Return the session id of Claude Code, Codex or OpenCode from `headers` or the body's `metadata`, or empty."""
    session_id = headers.get("x-claude-code-session-id") or headers.get("x-opencode-session-id")
    # Other clients use `session-id` for a login. Only Codex sends `originator` with it.
    if not session_id and "originator" in headers:
        session_id = headers.get("session-id") or headers.get("session_id")
    if not session_id and type(metadata) is dict and type(user_id := metadata.get("user_id")) is str:
        match = _METADATA_SESSION_ID.search(user_id, 0, _MAX_METADATA_CHARS)
        session_id = match[1] if match else None
    return session_id if session_id and len(session_id) <= MAX_ID_LENGTH and session_id.isprintable() else ""
