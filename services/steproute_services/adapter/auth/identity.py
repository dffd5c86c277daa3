"""The machine's own cloud identity: fetched on first use, and then kept current in the background."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import structlog

from steproute.admin.v1.config_pb2 import Provider
from steproute_services.adapter.auth.credentials import Credential
from steproute_services.adapter.auth.libraries import LIBRARIES, CredentialLibrary, CredentialSource
from steproute_services.wire.egress.errors import ErrorCause, ProviderError

# Each library renews a credential at least 3 minutes before it expires, if it is asked in that time.
POLL_INTERVAL_SECONDS = 60.0
# After a failed fetch, or a rejected credential, calls cause no further fetch for this long.
MIN_FETCH_INTERVAL_SECONDS = 5.0
FETCH_TIMEOUT_SECONDS = 10.0
# A credential that no call has used for this long is no longer renewed, so a removed provider costs nothing.
IDLE_SECONDS = 24 * 3600.0

logger = structlog.get_logger()


class CloudIdentity:
    def __init__(self, library: CredentialLibrary, region: str, scope: str) -> None:
        self.credential: Credential | None = None
        self._library, self._region, self._scope = library, region, scope
        self._source: CredentialSource | None = None
        # A library that hangs must not occupy the threads that resolve addresses and query the database.
        self._executor = ThreadPoolExecutor(1, "cloud-identity")
        self._fetch_task: asyncio.Task[None] | None = None
        self._poll_timer: asyncio.TimerHandle | None = None
        self._error_message = ""
        self._last_use_time = self._next_fetch_time = self._next_discard_time = 0.0

    async def get_credential(self) -> Credential:
        """Return the current credential, waiting only if there is none. Raise `ProviderError` with the remedy."""
        now = self._last_use_time = time.time()
        if self.credential and now < self.credential.expiry_time and (self._poll_timer or self._fetch_task):
            return self.credential
        if now >= self._next_fetch_time:
            self._start_fetch()
        if self._fetch_task:
            await asyncio.wait([self._fetch_task], timeout=FETCH_TIMEOUT_SECONDS)
        if self.credential and time.time() < self.credential.expiry_time:
            return self.credential
        cause = f"no response within {FETCH_TIMEOUT_SECONDS:g} s" if self._fetch_task else "the token has expired"
        raise ProviderError(ErrorCause.BAD_CREDENTIAL, self._error_message or self._describe_failure(cause))

    def discard_credential(self, rejected: Credential) -> bool:
        """Forget a credential that the provider rejected. Return whether `get_credential` may return a new one."""
        if rejected is not self.credential:
            return True
        if (now := time.time()) < self._next_discard_time:
            return False
        # The source is dropped too, as its cache holds the same credential.
        self.credential = self._source = None
        self._next_fetch_time, self._next_discard_time = 0.0, now + MIN_FETCH_INTERVAL_SECONDS
        return True

    def close(self) -> None:
        for pending in (self._poll_timer, self._fetch_task):
            if pending:
                pending.cancel()
        self._executor.shutdown(wait=False, cancel_futures=True)

    def _start_fetch(self) -> None:
        if self._poll_timer:
            self._poll_timer.cancel()
            self._poll_timer = None
        self._fetch_task = self._fetch_task or asyncio.create_task(self._fetch_credential())

    async def _fetch_credential(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            self.credential = await loop.run_in_executor(self._executor, self._read_source)
            self._error_message = ""
        except ImportError:
            extra = self._library.extra
            self._error_message = (
                f"the machine's identity needs an extra: install steproute[{extra}], or set api_key_env"
            )
        except Exception as error:
            # The library's message may name accounts and files, so only the operator's log has it.
            logger.warning("cloud identity unavailable", kind=self._library.extra, error=str(error)[:1000])
            self._error_message = self._describe_failure(type(error).__name__)
        self._fetch_task = None
        if self._error_message:
            self._source, self._next_fetch_time = None, time.time() + MIN_FETCH_INTERVAL_SECONDS
        if self.credential and time.time() - self._last_use_time < IDLE_SECONDS:
            self._poll_timer = loop.call_later(POLL_INTERVAL_SECONDS, self._start_fetch)

    def _read_source(self) -> Credential:
        source = self._source = self._source or self._library.open_source(self._region, self._scope)
        return source()

    def _describe_failure(self, cause: str) -> str:
        return f"the machine has no usable cloud identity ({cause}); {self._library.remedy}, or set api_key_env"


class IdentityRegistry:
    """Identities outlive snapshots, so that a configuration change fetches no token."""

    def __init__(self) -> None:
        self._identities: dict[tuple[int, str, str], CloudIdentity] = {}

    def get_identity(self, provider: Provider) -> CloudIdentity:
        key = provider.kind, provider.region, provider.token_scope
        if key not in self._identities:
            self._identities[key] = CloudIdentity(LIBRARIES[provider.kind], provider.region, provider.token_scope)
        return self._identities[key]

    def close(self) -> None:
        for identity in self._identities.values():
            identity.close()
