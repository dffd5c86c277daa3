"""The SSE splitter and the text filters give the same result however their input is chunked."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from steproute_services.wire.egress.sse import SseParser
from steproute_services.wire.egress.text_filters import CodeFenceFilter, StopFilter


def split_into_chunks(data, cuts):
    edges = sorted({0, len(data), *[cut % (len(data) + 1) for cut in cuts]})
    return [data[start:end] for start, end in itertools.pairwise(edges)]


CUTS = st.lists(st.integers(0, 200), max_size=20)


@given(st.lists(st.text("a\u2028\u2029\x85\x0b\x1c: é")), st.sampled_from([b"\n", b"\r\n", b"\r"]), CUTS)
def test_events_are_parsed_with_any_line_ending_and_chunk_boundary(texts, newline, cuts):
    events = [b'"%b"' % item.encode() for item in texts]
    stream = b"\xef\xbb\xbf" + b"".join(b"data: %b\ndata:2\n: comment\nevent: x\n\n" % item for item in events)
    parser = SseParser()
    parsed = [
        event for chunk in split_into_chunks(stream.replace(b"\n", newline), cuts) for event in parser.feed(chunk)
    ]
    assert parsed + parser.flush() == [item + b"\n2" for item in events]


@given(st.text("ab", max_size=20), st.text("ab", min_size=1, max_size=4), CUTS)
def test_stop_sequence_is_found_across_chunks(data, sequence, cuts):
    stop_filter = StopFilter([sequence])
    assert (
        "".join(map(stop_filter.feed, split_into_chunks(data, cuts))) + stop_filter.flush()
        == data.partition(sequence)[0]
    )


@given(st.sampled_from(["{}", "```json\n{}\n```", " ```\n{}```\n"]), st.sampled_from(['{"a": "```"}', "[1, 2]"]), CUTS)
def test_code_fence_is_removed_across_chunks(wrapping, content, cuts):
    code_filter = CodeFenceFilter()
    assert (
        "".join(map(code_filter.feed, split_into_chunks(wrapping.format(content), cuts))) + code_filter.flush()
        == content
    )
