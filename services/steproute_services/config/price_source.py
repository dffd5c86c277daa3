"""The `genai-prices` data that this process reads: the bundled data, until a refresh replaces it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from genai_prices.types import Provider


class PriceSource:
    """Immutable and hashed by identity, so that caches can use it as a key."""

    def __init__(self, vendors: list[Provider] | None = None) -> None:
        self._vendors = vendors

    @cached_property
    def vendors(self) -> list[Provider]:
        if self._vendors is not None:
            return self._vendors
        from genai_prices.data import providers

        return providers

    def merge_vendors(self, fetched_vendors: Sequence[Provider]) -> PriceSource:
        """Return a source of `fetched_vendors`, in which each model that they omit keeps its current prices."""
        current_vendors = {vendor.id: vendor for vendor in self.vendors}
        merged_vendors = []
        for vendor in fetched_vendors:
            fetched_ids = {model.id for model in vendor.models}
            current_models = current_vendors.pop(vendor.id, vendor).models
            omitted_models = [model for model in current_models if model.id not in fetched_ids]
            merged_vendors.append(replace(vendor, models=[*vendor.models, *omitted_models]))
        return PriceSource([*merged_vendors, *current_vendors.values()])


_active_source = PriceSource()


def get_price_source() -> PriceSource:
    return _active_source


def set_price_source(source: PriceSource) -> None:
    global _active_source
    _active_source = source
