"""Request decoding shared by OpenAI's Chat Completions and Responses formats."""

from abc import abstractmethod

from steproute.common.v1 import conversation_pb2 as pb
from steproute_services.common.ids import MAX_ID_LENGTH
from steproute_services.wire.client_tools import CUSTOM_PARAMETERS, append_grammar
from steproute_services.wire.ingress.base import Ingress, read_remaining_fields
from steproute_services.wire.ingress.errors import encode_openai_error
from steproute_services.wire.ingress.fields import (
    ValidationError,
    check_type,
    lookup_choice,
    pop_optional,
    pop_required,
    read_at_path,
    serialize_bounded_json,
)
from steproute_services.wire.json_values import Json, is_http_url
from steproute_services.wire.openai_mappings import TOOL_MODE_BY_NAME

ROLES = {"system": pb.ROLE_SYSTEM, "developer": pb.ROLE_SYSTEM, "user": pb.ROLE_USER, "assistant": pb.ROLE_ASSISTANT}


class OpenAIIngress(Ingress):
    encode_error = staticmethod(encode_openai_error)
    forwarded_headers = ("openai-beta",)

    def _read_options(self, fields: Json) -> None:
        """Read `user`, `tools`, `tool_choice` and `parallel_tool_calls`."""
        if user := pop_optional(fields, "user", str):
            self.request.annotations.user = user[:MAX_ID_LENGTH]  # OpenAI accepts longer values
        if (tools := fields.pop("tools", None)) is not None:
            self._read_objects(tools, "tools", self._read_tool)
        choice = fields.pop("tool_choice", None)
        if type(choice) is str:
            self.prompt.tool_choice.mode = lookup_choice(choice, TOOL_MODE_BY_NAME, "tool_choice")
        elif choice is not None:
            if name := read_at_path(
                "tool_choice", self._read_forced_tool_name, check_type(choice, dict, "tool_choice")
            ):
                self.prompt.tool_choice.mode, self.prompt.tool_choice.name = pb.TOOL_MODE_REQUIRED, name
            else:
                fields["tool_choice"] = choice
        if pop_optional(fields, "parallel_tool_calls", bool) is False and self.prompt.tools:
            self.prompt.tool_choice.single_call = True

    @abstractmethod
    def _read_tool(self, tool: Json) -> None: ...

    @abstractmethod
    def _read_forced_tool_name(self, choice: Json) -> str:
        """Return the name of the tool that `choice` forces, or "" if the choice has no canonical form."""

    def _read_function(self, function: Json) -> pb.Tool:
        parameters = pop_optional(function, "parameters", dict)
        tool = self.prompt.tools.add(
            name=pop_required(function, "name", str),
            description=pop_optional(function, "description", str),
            parameters_json=serialize_bounded_json(parameters, "parameters") if parameters else None,
            strict=pop_optional(function, "strict", bool),
        )
        read_remaining_fields(function, tool)
        return tool

    def _add_custom_tool(self, fields: Json, input_format: Json) -> pb.Tool:
        """Add a tool that takes free text as a function with one string argument, described by `input_format`."""
        return self.prompt.tools.add(
            name=pop_required(fields, "name", str),
            description=append_grammar(pop_optional(fields, "description", str) or "", input_format),
            parameters_json=CUSTOM_PARAMETERS,
        )

    def _read_json_output(self, kind: object, format_fields: Json) -> None:
        if lookup_choice(kind, {"text": False, "json_object": True, "json_schema": True}, "type"):
            self.prompt.json_output.SetInParent()
        if kind == "json_schema":
            output, schema = self.prompt.json_output, pop_required(format_fields, "schema", dict)
            if description := pop_optional(format_fields, "description", str):
                schema.setdefault("description", description)
            output.schema_json = serialize_bounded_json(schema, "schema")
            output.name = pop_optional(format_fields, "name", str) or ""
            output.strict = bool(pop_optional(format_fields, "strict", bool))


def read_image(url: str, detail: str | None, image: pb.Image) -> None:
    """Set `image` from an HTTP(S) URL or a base64 data URL."""
    if is_http_url(url):
        image.url = url
    else:
        header, _, data = url.partition(",")
        media_type, *parameters = header[5:].lower().split(";", 8)
        if not (header[:5].lower() == "data:" and media_type and "base64" in parameters and data):
            raise ValidationError("must be an http or https URL, or data:<media type>;base64,<data>")
        # A common misspelling, which OpenAI accepts and Anthropic rejects.
        image.media_type, image.base64 = "image/jpeg" if media_type == "image/jpg" else media_type, data
    image.detail = detail or ""
