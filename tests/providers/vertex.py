"""Vertex AI: Gemini, Claude, OpenAI's models, and Chat Completions for open-weight models."""

import re

from tests.providers import gemini
from tests.providers.cloud import HostedApi, get_bearer_token
from tests.providers.script import ErrorResponse
from tests.providers.strictness import require_condition

BASE_PATH = "/v1"
SETTINGS = {"project": "acme-prod", "region": "global"}
LOCATION_PATTERN = r"/(v1|v1beta1)/projects/acme-prod/locations/global"


class VertexApi(HostedApi):
    def parse_metadata(self, request):
        request.key = request.headers.get("x-goog-api-key") or get_bearer_token(request)
        model, _, method = request.path.rpartition("/")[2].partition(":")
        request.model = request.body.get("model", model)
        request.streamed = method.startswith("stream") or bool(request.body.get("stream"))

    def validate_request(self, request):
        location = re.match(LOCATION_PATTERN, request.path)
        require_condition(location, "Unknown project or location.", status=404)
        path = request.path[location.end() :]
        if path.startswith("/publishers/anthropic/"):
            method = "streamRawPredict" if request.body.get("stream") else "rawPredict"
            require_condition(path == f"/publishers/anthropic/models/{request.model}:{method}", "Unknown path.")
            betas = request.headers.get("anthropic-beta")
            self.validate_hosted_claude(request, ("vertex-2023-10-16", "2026-10-21"), betas)
        elif path.startswith("/publishers/google/"):
            has_ids = re.search(rb'"function(Call|Response)":\{"id"', request.content)
            require_condition(location[1] == "v1beta1" or not has_ids, 'Unknown name "id"')
            self.validate_as_maker(request, path=path.replace("/publishers/google", "/v1beta"))
        else:
            self.validate_as_maker(request, path=re.sub("^/(publishers/openai/v1|endpoints/openapi)", "/v1", path))

    def build_error(self, error_response):
        return gemini.build_error(error_response)

    def build_invalid_key_error(self, key):
        return ErrorResponse(401, "Request had invalid authentication credentials.")

    def build_model_list(self, request, models):
        """Return the publisher's models, one to a page."""
        publisher = re.fullmatch(r"/v1beta1/publishers/(\w+)/models", request.path)[1]
        prefix = {"google": ("gemini", "imagen"), "anthropic": "claude", "openai": "gpt"}[publisher]
        entries = [{"name": f"publishers/{publisher}/models/{model}"} for model in models if model.startswith(prefix)]
        index = int(request.query.get("pageToken", 0))
        next_page = {"nextPageToken": str(index + 1)} if index + 1 < len(entries) else {}
        return {"publisherModels": [entries[index]], **next_page} if entries else {}


def select_api(server, request):
    modules = {"/anthropic/": "messages", "/google/": "gemini", "/responses": "responses", "": "chat"}
    return VertexApi(next(name for fragment, name in modules.items() if fragment in request.path), server)
