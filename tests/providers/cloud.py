"""The base of the fake clouds, which check a cloud's own rules and then apply those of the model's maker."""

import importlib

from tests.providers.strictness import require_condition


class HostedApi:
    """Stands in for the format module `module_name`, and rewrites each request as that module expects it."""

    def __init__(self, module_name, server):
        self.server = server
        self._module = importlib.import_module(f"tests.providers.{module_name}")

    def __getattr__(self, name):
        return getattr(self._module, name)

    def validate_as_maker(self, request, **changes):
        """Validate `request` with `changes`, and restore it, so that tests see what was sent."""
        original = {name: getattr(request, name) for name in changes}
        vars(request).update(changes)
        try:
            self._module.validate_request(request)
        finally:
            vars(request).update(original)

    def validate_hosted_claude(self, request, versions, betas):
        """Validate a Messages request that has the version in its body and the model in its path."""
        body = dict(request.body)
        require_condition(body.pop("anthropic_version", None) in versions, "anthropic_version: invalid value")
        require_condition("model" not in body, "model: Extra inputs are not permitted")
        require_condition(b'"type":"url"' not in request.content, "URL sources are not supported")
        body.pop("anthropic_beta", None)
        require_condition(betas or "block_binding" not in body.get("thinking", ()), "block_binding requires its beta")
        headers = {"anthropic-version": "2023-06-01"} | ({"anthropic-beta": betas} if betas else {})
        model = request.model[request.model.find("claude") :]
        self.validate_as_maker(request, path="/v1/messages", body=body | {"model": model}, model=model, headers=headers)


def get_bearer_token(request):
    return request.headers.get("authorization", "").removeprefix("Bearer ")
