import asyncio

import pytest

from steproute_services.common.timeout import Timeout


async def sleep_with_timeout(timeout_seconds, sleep_seconds):
    try:
        with Timeout(timeout_seconds):
            await asyncio.sleep(sleep_seconds)
    except TimeoutError:
        return "timed out"
    await asyncio.sleep(0.1)
    return "completed"


async def test_each_timeout_cancels_only_its_own_block():
    cases = [(60, 0.05), (0.02, 60), (-1, 60), (0.2, 60), (30, 0)]

    assert await asyncio.gather(*(sleep_with_timeout(*case) for case in cases)) == [
        "completed",
        "timed out",
        "timed out",
        "timed out",
        "completed",
    ]
    assert await sleep_with_timeout(0.01, 60) == "timed out"


async def test_outer_timeout_propagates_through_an_inner_one():
    with pytest.raises(TimeoutError), Timeout(0.01):
        await sleep_with_timeout(30, 60)
    assert not asyncio.current_task().cancelling()


async def test_external_cancellation_is_not_converted_to_a_timeout():
    task = asyncio.create_task(sleep_with_timeout(0, 60))
    await asyncio.sleep(0)
    task.cancel()

    with pytest.raises(asyncio.CancelledError):
        await task
