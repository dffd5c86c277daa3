"""Periodic refresh of list prices from `Settings.prices_url`, with the updater of `genai-prices`."""

import asyncio
import hashlib
import pickle
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, datetime
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Self

import structlog

from steproute_services.common.errors import SteprouteError
from steproute_services.config.catalogue import compile_prices
from steproute_services.config.price_source import PriceSource, get_price_source, set_price_source
from steproute_services.mesh.node import Node

if TYPE_CHECKING:
    from genai_prices import UpdatePrices
    from genai_prices.types import Provider

REFRESH_INTERVAL_SECONDS = 3600
RETRY_INTERVAL_SECONDS = 300


class PriceRefresher:
    """One for each process. It does nothing if `prices_url` is empty."""

    def __init__(self, node: Node) -> None:
        self.warning = ""
        """Describes the last refresh if it failed. It names no URL or entry, since every workspace reads it."""
        self._node = node
        self._recompile: Callable[[], Awaitable[object]] | None = None
        self._is_started = False
        self._lock = asyncio.Lock()

    @classmethod
    async def open(cls, node: Node) -> Self:
        """Return a refresher, after restoring the prices of the last successful refresh."""
        refresher = cls(node)
        if node.settings.prices_url:
            node.resources.callback(set_price_source, get_price_source())
            await asyncio.to_thread(refresher._load_cache)
        return refresher

    def start_refreshing(self, recompile: Callable[[], Awaitable[object]] | None = None) -> None:
        """Start the background job, once. New prices are reverted if `recompile` raises, and else cached on disk."""
        self._recompile = self._recompile or recompile
        if self._node.settings.prices_url and not self._is_started:
            self._is_started = True
            self._node.start_background_job("price refresh", self._refresh_periodically)

    async def refresh_prices(self) -> None:
        """Fetch and activate new prices. On any error, keep the current prices and set `warning`."""
        async with self._lock:
            previous_source = get_price_source()
            try:
                set_price_source(source := await asyncio.to_thread(self._fetch_source, previous_source))
                if self._recompile:
                    await self._recompile()
            except Exception as error:  # The updater raises HTTP, JSON, schema and type errors.
                set_price_source(previous_source)
                self.warning = (
                    f"The price refresh at {datetime.now(UTC):%Y-%m-%d %H:%M} UTC failed ({_describe_error(error)}), "
                    "so the previous prices are still in use."
                )
                detail = str(error).replace(self._node.settings.prices_url, "--prices-url")[:500]
                structlog.get_logger().warning(self.warning, cause=detail)
                return
            self.warning = ""
            if self._recompile:
                await asyncio.to_thread(self._save_cache, source)

    async def _refresh_periodically(self) -> None:
        while True:
            await self.refresh_prices()
            interval = RETRY_INTERVAL_SECONDS if self.warning else REFRESH_INTERVAL_SECONDS
            # Aligned to the clock, so that all replicas fetch the same prices.
            await asyncio.sleep(interval - time.time() % interval)

    @cached_property
    def _updater(self) -> UpdatePrices:
        from genai_prices import UpdatePrices

        return UpdatePrices(url=self._node.settings.prices_url)

    def _fetch_source(self, current_source: PriceSource) -> PriceSource:
        # The updater's own thread would activate prices before they are validated.
        snapshot = self._updater.fetch()
        if not (snapshot and any(vendor.models for vendor in snapshot.providers)):
            raise ValueError("the response lists no model")
        _validate_vendors(snapshot.providers)
        return current_source.merge_vendors(snapshot.providers)

    @cached_property
    def _cache_file(self) -> Path:
        """Specific to the URL, and to the library version whose classes are pickled."""
        digest = hashlib.sha256(f"{version('genai-prices')} {self._node.settings.prices_url}".encode()).hexdigest()
        return self._node.settings.data_dir / f"prices-{digest[:16]}.pickle"

    def _load_cache(self) -> None:
        if not self._cache_file.exists():
            return
        try:
            set_price_source(PriceSource(pickle.loads(self._cache_file.read_bytes())))
        except Exception as error:  # A truncated pickle raises any of several types.
            structlog.get_logger().warning("cannot read cached prices", path=str(self._cache_file), cause=repr(error))

    def _save_cache(self, source: PriceSource) -> None:
        temporary_file = self._cache_file.with_suffix(".tmp")
        try:
            temporary_file.write_bytes(pickle.dumps(source.vendors))
            temporary_file.replace(self._cache_file)
        except OSError as error:
            structlog.get_logger().warning("cannot cache prices", path=str(self._cache_file), cause=str(error))


def _validate_vendors(vendors: Sequence[Provider]) -> None:
    """Raise an error if a lookup in `vendors` would raise one, or would return a negative rate."""
    today = datetime.now(UTC).date()
    for vendor in vendors:
        re.compile(vendor.api_pattern)
        for model in vendor.models:
            model.is_match("")
            compile_prices(model, vendor.id, today, embedding=True)


def _describe_error(error: Exception) -> str:
    if isinstance(error, SteprouteError):
        return "the configuration could not be compiled with the new prices"
    if response := getattr(error, "response", None):
        return f"HTTP {response.status_code}"
    return "malformed price data" if isinstance(error, ValueError | TypeError | re.error) else type(error).__name__
