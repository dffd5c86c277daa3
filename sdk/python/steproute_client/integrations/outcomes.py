"""Reports outcomes over HTTP, to the address and with the key of the call itself, so integrations need no settings."""

import functools
import urllib.request
from contextlib import nullcontext
from dataclasses import dataclass, field
from http import HTTPStatus
from http.client import HTTPException
from typing import Any, Self
from urllib.error import HTTPError

from google.protobuf.json_format import MessageToJson

from steproute_client.errors import SteprouteError
from steproute_client.reporter import SEND_TIMEOUT_SECONDS, OutcomeReporter, log
from steproute_client.requests import build_outcome
from steproute_client_gen.common.v1.outcome_pb2 import Outcome

MAX_CACHED_REPORTERS = 256


@dataclass(frozen=True)
class Call:
    """A call that Steproute answered."""

    id: str
    reporter: OutcomeReporter = field(repr=False)

    @classmethod
    def from_response(cls, response: Any) -> Self | None:
        """Returns the call of an httpx `response`, or `None` if it failed or came from another server."""
        call_id, request = response.headers.get("x-steproute-call-id"), response.request
        if not (call_id and response.is_success):
            return None
        url = str(request.url).rpartition("/v1/")[0] + "/v1/outcomes"
        authorization = request.headers.get("authorization") or f"Bearer {request.headers.get('x-api-key')}"
        return cls(call_id, _get_reporter(url, authorization))

    def report(self, **signals: bool) -> None:
        """Queues an outcome. Like `Client.report`, it logs errors and never raises."""
        try:
            self.reporter.add(build_outcome(self.id, None, None, signals))
        except Exception as error:
            log.warning("An outcome was dropped: %s", error)


@functools.lru_cache(MAX_CACHED_REPORTERS)
def _get_reporter(url: str, authorization: str) -> OutcomeReporter:
    return OutcomeReporter(lambda: nullcontext(functools.partial(_post_outcomes, url, authorization)))


def _post_outcomes(url: str, authorization: str, outcomes: list[Outcome]) -> None:
    objects = (MessageToJson(outcome, preserving_proto_field_name=True, indent=None) for outcome in outcomes)
    request = urllib.request.Request(url, f"[{','.join(objects)}]".encode(), {"content-type": "application/json"})
    request.add_unredirected_header("authorization", authorization)
    try:
        urllib.request.urlopen(request, timeout=SEND_TIMEOUT_SECONDS).close()
    except HTTPError as error:
        with error:
            retryable = error.code == HTTPStatus.TOO_MANY_REQUESTS or error.code >= HTTPStatus.INTERNAL_SERVER_ERROR
            raise SteprouteError("UNAVAILABLE", f"{url} returned {error.code}.", retryable=retryable) from None
    except (OSError, HTTPException) as error:
        raise SteprouteError("UNAVAILABLE", f"{url} is unreachable: {error}", retryable=True) from None
