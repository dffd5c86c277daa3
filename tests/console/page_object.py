"""A page object that drives the console by ARIA roles and labels, and the workspaces for its tests."""

from playwright.async_api import expect

TIMEOUT_MS = 30_000
PAGES = (
    *("playground", "usage", "observability", "runs", "agents"),
    *("policies", "models", "organization", "optimization", "developer"),
)


def build_model(name, tier, price, capabilities=("json_mode", "streaming")):
    return {
        "name": name,
        "provider": "sim",
        "tier": tier,
        "usd_per_mtok": {"input": price, "output": round(price * 4, 6)},
        "context_window": 32_000,
        "max_output_tokens": 4000,
        "capabilities": list(capabilities),
    }


def build_workspaces(url, scripted):
    """Each has an `admin` key. A test that changes settings has a workspace to itself."""

    def build_workspace(name, *keys, **overrides):
        return {
            "name": name,
            "keys": [*keys, {"name": "admin", "role": "workspace_admin", "team": f"{name}-team"}],
            "providers": [{"name": "sim", "kind": "openai-compatible", "base_url": f"{url}/v1"}],
            "models": [
                build_model("sim-nano", "simple", 0.011, capabilities=["json_mode"]),
                build_model("sim-mini", "simple", 0.037),
                build_model("sim-flagship", "complex", 5.003),
            ],
            **overrides,
        }

    legacy = {"name": "legacy", "model_map": {"sim-flagship": "auto"}, "rollout_percent": 50}
    return [
        build_workspace(
            "shop", {"name": "root", "role": "operator"}, {"name": "app"}, classifier={"model": "sim-nano"}
        ),
        build_workspace("rival", store_text=True),
        build_workspace("books", legacy),
        build_workspace("rules"),
        build_workspace("settings"),
        build_workspace("learning"),
        build_workspace("lab", providers=[scripted.build_config("sim")]),
        build_workspace("bare", providers=[], models=[]),
    ]


async def post_rpc(gateway, name, body=None, key="root", headers=None):
    """POST `body` to the RPC `name`, such as `admin.WhoAmI`. `key` is a key name or a secret."""
    service, method = name.split(".")
    path = f"/rpc/steproute.{service}.v1.{service.capitalize()}Service/{method}"
    headers = {"authorization": f"Bearer {gateway.keys.get(key, key)}", **(headers or {})}
    return await gateway.http.post(path, json=body or {}, headers=headers)


async def fetch_saved_config(gateway, workspace):
    return (await post_rpc(gateway, "admin.GetWorkspace", {"workspace": workspace})).json()["saved"]


class ConsolePage:
    def __init__(self, page, url):
        self.page = page
        self._url = url

    async def open(self, route):
        await self.page.goto(f"{self._url}/#/{route}")
        await self.wait_until_idle()

    async def wait_until_idle(self):
        # The page marks itself busy in the event that follows a URL change.
        await self.page.evaluate("new Promise((done) => setTimeout(done))")
        await expect(self.page.locator("[aria-busy=true]")).to_have_count(0)

    @property
    def main(self):
        return self.page.get_by_role("main")

    @property
    def dialog(self):
        return self.page.get_by_role("dialog")

    def get_by_role(self, role, name):
        return self.page.get_by_role(role, name=name, exact=True)

    def get_field(self, label):
        return self.page.get_by_label(label, exact=True)

    def get_rows(self, table):
        return self.get_by_role("table", table).locator("tbody tr")

    def get_figure(self, label):
        return self.get_by_role("group", label).locator(".tile-value")

    async def click_button(self, name):
        await self.get_by_role("button", name).click()
        await self.wait_until_idle()

    async def click_link(self, name):
        await self.get_by_role("link", name).click()
        await self.wait_until_idle()

    async def fill_fields(self, values):
        """Set each text field, select or checkbox in `values`, a dict by label."""
        for label, value in values.items():
            field = self.get_field(label)
            if isinstance(value, bool):
                await field.set_checked(value)
            elif await field.evaluate("(element) => element.tagName") == "SELECT":
                await field.select_option(label=value)
            else:
                await field.fill(value)
            await self.wait_until_idle()

    async def submit_dialog(self, button_name, values=None):
        """Fill the open dialog with `values`, click `button_name`, and wait for the dialog to close."""
        await self.fill_fields(values or {})
        await self.dialog.get_by_role("button", name=button_name, exact=True).click()
        await expect(self.dialog).to_have_count(0)
        await self.wait_until_idle()

    async def expect_field_error(self, label, expected_text):
        field = self.get_field(label)
        await expect(field).to_have_attribute("aria-invalid", "true")
        await expect(field).to_be_focused()
        await expect(field.locator("..").get_by_role("alert")).to_contain_text(expected_text)
