"""CPU time that authentication adds to a cloud request: `python -m tests.benchmarks.signing`."""

import asyncio
import json
import math
import statistics
import time

import httpx
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from steproute.admin.v1.config_pb2 import PROVIDER_KIND_BEDROCK, Provider
from steproute_services.adapter.auth.credentials import AwsSigner, BearerToken
from steproute_services.adapter.auth.identity import CloudIdentity, IdentityRegistry
from steproute_services.adapter.auth.libraries import CredentialLibrary
from steproute_services.adapter.connection import ProviderConnection
from steproute_services.adapter.provider_call import ProviderCall
from steproute_services.adapter.transport import _convert_headers

URL = httpx.URL("https://bedrock-runtime.us-east-1.amazonaws.com/model/us.amazon.nova-2-lite-v1%3A0/converse")
KEYS = ("ASIAFAKEFAKEFAKEFAKE", "s" * 40, "t" * 1000)
CREDENTIALS = {"api_key": None, "token": BearerToken("t" * 1500, math.inf), "signature": AwsSigner("us-east-1", *KEYS)}
BATCHES, REPEATS = 15, 100


class NullTransport(httpx.AsyncBaseTransport):
    """Converts the headers as the real transport does, and sends nothing."""

    async def handle_async_request(self, request):
        _convert_headers.__wrapped__(tuple(request.headers.raw))
        return httpx.Response(200, stream=httpx.ByteStream(b""))


async def measure_microseconds(send):
    times = []
    for _ in range(BATCHES):
        started = time.process_time()
        for _ in range(REPEATS):
            await send()
        times.append((time.process_time() - started) / REPEATS)
    return round(statistics.median(times) * 1e6)


async def measure_call(credential, content):
    transport = NullTransport()
    connection = ProviderConnection(Provider(kind=PROVIDER_KIND_BEDROCK), "", IdentityRegistry())
    if credential:
        connection.identity = CloudIdentity(CredentialLibrary("", lambda *_: lambda: credential, ""), "", "")
    return await measure_microseconds(
        lambda: ProviderCall(transport, connection).send_request("POST", URL, connection.headers, content)
    )


async def measure_botocore(content):
    async def sign_request():
        SigV4Auth(Credentials(*KEYS), "bedrock", "us-east-1").add_auth(AWSRequest("POST", str(URL), data=content))

    return await measure_microseconds(sign_request)


async def main():
    for kilobytes in (1, 125):
        content = b"x" * 1000 * kilobytes
        totals = {name: await measure_call(credential, content) for name, credential in CREDENTIALS.items()}
        added = {name: totals[name] - totals["api_key"] for name in ("token", "signature")}
        print(
            json.dumps({"kb": kilobytes, "added_microseconds": added | {"botocore": await measure_botocore(content)}})
        )


if __name__ == "__main__":
    asyncio.run(main())
