import asyncio
import inspect
import time


async def wait_until(condition, timeout=30.0):
    """Poll `condition`, sync or async, until it returns a truthy value, and return that. Failed asserts are retried."""
    deadline, delay = time.monotonic() + timeout, 0.01
    while True:
        try:
            result = condition()
            if inspect.isawaitable(result):
                result = await result
            assert result, f"still {result!r} after {timeout} s"
            return result
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(delay)
        delay = min(delay * 2, 0.25)
