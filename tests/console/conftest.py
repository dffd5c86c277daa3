import shutil
from contextlib import AsyncExitStack

import pytest_asyncio
from playwright.async_api import async_playwright, expect

from steproute_services.demo.models import SimulatedModels
from steproute_services.demo.provider import run_simulated_provider
from tests.console.page_object import TIMEOUT_MS, ConsolePage, build_workspaces
from tests.harness import require_dependency, start_mesh
from tests.providers import run_provider


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def gateway(tmp_path_factory):
    """A mesh, with `.simulated`, its provider's URL, and `.scripted`, the provider of the workspace `lab`."""
    with run_simulated_provider(SimulatedModels()) as url:
        async with (
            run_provider("openai-compatible") as scripted,
            start_mesh({"workspaces": build_workspaces(url, scripted)}, tmp_path_factory.mktemp("mesh")) as started,
        ):
            started.simulated, started.scripted = url, scripted
            yield started


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    chromium = require_dependency(shutil.which("chromium") or shutil.which("chromium-browser"), "chromium on PATH")
    expect.set_options(timeout=TIMEOUT_MS)
    async with async_playwright() as playwright:
        launched = await playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])
        yield launched
        await launched.close()


@pytest_asyncio.fixture(loop_scope="module")
async def sign_in(browser, gateway):
    """Open the console with a key's sign-in link. A script error or a request to another origin fails the test."""
    errors = []

    def check_request(request):
        if not request.url.removeprefix("blob:").startswith(gateway.http_url):
            errors.append(request.url)

    def check_log_message(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            errors.append(message.text)

    async def open_console(key, route=None, **options):
        context = await contexts.enter_async_context(await browser.new_context(**options))
        context.set_default_timeout(TIMEOUT_MS)
        console = ConsolePage(await context.new_page(), gateway.http_url)
        console.page.on("pageerror", errors.append)
        console.page.on("console", check_log_message)
        console.page.on("request", check_request)
        await console.page.goto(f"{gateway.http_url}/#key={gateway.keys[key]}" if key else gateway.http_url)
        await console.page.get_by_role("heading", level=1).wait_for()
        if route:
            await console.open(route)
        return console

    async with AsyncExitStack() as contexts:
        yield open_console
    assert not errors
