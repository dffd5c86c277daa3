from itertools import pairwise

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from steproute_services.wire.converse.event_stream import EventStreamParser, _parse_headers
from steproute_services.wire.egress.errors import ProviderError
from tests.providers.bedrock import encode_frame


def encode_text_frame(text):
    return encode_frame({":message-type": "event", ":event-type": "delta"}, orjson.dumps(text))


@given(st.lists(st.text()), st.lists(st.integers(0, 500)))
def test_events_do_not_depend_on_chunk_boundaries(texts, offsets):
    stream, parser = b"".join(map(encode_text_frame, texts)), EventStreamParser()
    chunks = [stream[start:end] for start, end in pairwise([0, *sorted(offsets), None])]
    events = [orjson.loads(data) for chunk in chunks for data in parser.feed(chunk)]
    assert (events, parser.flush()) == ([{"delta": text} for text in texts], [])


def test_every_corrupted_byte_is_detected():
    frame = encode_text_frame("Hello")
    for index in range(len(frame)):
        with pytest.raises(ValueError, match="invalid"):
            list(EventStreamParser().feed(frame[:index] + bytes([frame[index] ^ 1]) + frame[index + 1 :]))


def test_a_truncated_frame_is_an_error():
    parser = EventStreamParser()
    assert list(parser.feed(encode_text_frame("Hello")[:-1])) == []
    with pytest.raises(ProviderError, match="inside a frame"):
        parser.flush()


def test_an_unmodelled_error_frame_follows_the_events_before_it():
    headers = {":message-type": "error", ":error-code": "InternalFailure", ":error-message": "It failed."}
    events = EventStreamParser().feed(encode_text_frame("Hello") + encode_frame(headers, b""))
    assert next(events) == b'{"delta":"Hello"}'
    with pytest.raises(ProviderError, match="InternalFailure: It failed"):
        next(events)


def test_headers_of_fixed_size_types_are_skipped_correctly():
    boolean, integer, string = b"\x01a\x00", b"\x01b\x04\x00\x00\x00\x07", b"\x01c\x07\x00\x02hi"
    assert _parse_headers(boolean + integer + string)[b"c"] == b"hi"
