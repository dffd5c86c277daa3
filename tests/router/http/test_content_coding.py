"""Compressed request bodies."""

import gzip
import zlib
from compression import zstd

import brotli
import orjson
import pytest

from steproute_services.mesh.settings import MAX_REQUEST_BYTES

pytestmark = pytest.mark.asyncio(loop_scope="module")

COMPRESSORS = {
    "gzip": lambda data: gzip.compress(data, 1),
    "deflate": lambda data: zlib.compress(data, 1),
    "br": lambda data: brotli.compress(data, quality=1),
    "zstd": zstd.compress,
    "GZIP, zstd": lambda data: zstd.compress(gzip.compress(data[:9], 1) + gzip.compress(data[9:], 1)),
}
BODY = orjson.dumps({"model": "house-8b", "messages": [{"role": "user", "content": "Hei på deg"}]})


async def post_body(gateway, coding, content):
    headers = {"content-encoding": coding, "content-type": "application/json"}
    return await gateway.http.post("/v1/chat/completions", content=content, headers=headers)


@pytest.mark.parametrize("coding", COMPRESSORS)
async def test_a_compressed_body_is_decoded(gateway, coding):
    assert (await post_body(gateway, coding, COMPRESSORS[coding](BODY))).status_code == 200
    assert gateway.providers["openai-compatible"].requests[0].body["messages"][0]["content"] == "Hei på deg"


@pytest.mark.parametrize("coding", COMPRESSORS)
async def test_a_body_that_expands_past_the_limit_is_rejected(gateway, coding):
    response = await post_body(gateway, coding, COMPRESSORS[coding](BODY + b" " * MAX_REQUEST_BYTES))
    assert (response.status_code, response.json()["error"]["reason"]) == (413, "REQUEST_TOO_LARGE")


@pytest.mark.parametrize("coding", [*COMPRESSORS, "compress"])
async def test_a_truncated_or_mislabelled_body_is_rejected(gateway, coding):
    for content in (BODY, COMPRESSORS.get(coding, bytes)(BODY)[:-3]):
        response = await post_body(gateway, coding, content)
        assert response.status_code == 400
        assert coding.split()[-1] in response.json()["error"]["message"]
