"""Azure OpenAI's v1 API, and Claude on Microsoft Foundry."""

from tests.providers.cloud import HostedApi, get_bearer_token
from tests.providers.script import ErrorResponse
from tests.providers.strictness import require_condition

BASE_PATH = "/openai/v1"
SETTINGS = {}
MODULE_BY_PATH = {"/openai/v1/responses": "responses", "/anthropic/v1/messages": "messages"}


class AzureApi(HostedApi):
    def parse_metadata(self, request):
        self._module.parse_metadata(request)
        key_header = "x-api-key" if request.path.startswith("/anthropic") else "api-key"
        request.key = request.headers.get(key_header) or get_bearer_token(request)

    def validate_request(self, request):
        api, _, path = request.path[1:].partition("/")
        require_condition(api in ("openai", "anthropic") and not request.query, "Resource not found", status=404)
        require_condition("block_binding" not in request.body.get("thinking", ()), "Unknown beta.")
        self.validate_as_maker(request, path=f"/{path}")

    def build_invalid_key_error(self, key):
        return ErrorResponse(401, "Access denied due to invalid subscription key or wrong API endpoint.", "401")


def select_api(server, request):
    return AzureApi(MODULE_BY_PATH.get(request.path, "chat"), server)
