"""An incremental parser of server-sent events."""

import codecs

LF, CR = b"\n\r"


class SseParser:
    """Splits lines only at CR and LF. `str.splitlines` also splits at U+2028, which is legal in a JSON string."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """Consume `chunk`, and return the data of each event that it completes."""
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        if CR in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        buffer = self._buffer
        search_start = max(len(buffer) - 1, 0)
        buffer += chunk
        end = buffer.rfind(b"\n\n", search_start)
        if end < 0:
            return []
        events = bytes(buffer[:end]).removeprefix(codecs.BOM_UTF8).split(b"\n\n")
        del buffer[: end + 2]
        data = [event[5:] if event[:5] == b"data:" and LF not in event else _join_data_lines(event) for event in events]
        return [*filter(None, map(bytes.strip, data))]

    def flush(self) -> list[bytes]:
        """Return the data of a final event that lacks its terminating blank line."""
        return self.feed(b"\n\n\n")


def _join_data_lines(event: bytes) -> bytes:
    return b"\n".join([line[5:] for line in event.split(b"\n") if line[:5] == b"data:"])
