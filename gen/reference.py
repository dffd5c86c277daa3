"""Prints docs/api.md: the public RPCs and every type that they reach, from the comments in the protos.

Standard input is a descriptor set with source information, as `buf build` writes it.
With `--names`, it prints only the full names of those RPCs and types.
"""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf import descriptor_pb2 as pb

from steproute.common.v1.access_pb2 import Access, access

HEADING = """# gRPC API reference

<!-- `make generate` writes this page from the comments in protos/. -->

All these RPCs are served on the router's gRPC port, which also has reflection and health checking. Send the key as
`authorization: Bearer <key>` metadata. Each RPC names the least [role](#access) that may call it, and fails with an
[ErrorReason](#errorreason). The [SDKs](sdks.md) wrap `RouterService`.
"""
ALWAYS_PUBLIC_TYPES = (".steproute.common.v1.Access", ".steproute.common.v1.ErrorReason")
SourcePath = tuple[str | int, ...]
"""A file name, followed by the path of a declaration in that file's `SourceCodeInfo`."""


class ApiReference:
    def __init__(self, files: pb.FileDescriptorSet) -> None:
        self.files = sorted(files.file, key=lambda file: (".router." not in file.package, file.name))
        self.comments: dict[SourcePath, str] = {
            (file.name, *location.path): " ".join(location.leading_comments.split())
            for file in self.files
            for location in file.source_code_info.location
        }
        self.types: dict[str, tuple[Any, SourcePath]] = {}
        for file in self.files:
            self._index_types(f".{file.package}", (file.name, file.MESSAGE_TYPE_FIELD_NUMBER), file.message_type)
            self._index_types(f".{file.package}", (file.name, file.ENUM_TYPE_FIELD_NUMBER), file.enum_type)
        self.public_types = set(ALWAYS_PUBLIC_TYPES)
        self.public_rpcs: list[str] = []
        for file in self.files:
            for service in file.service:
                for method in filter(get_role, service.method):
                    self.public_rpcs.append(f"{file.package}.{service.name}.{method.name}")
                    self._add_public_type(method.input_type)
                    self._add_public_type(method.output_type)

    def list_public_names(self) -> list[str]:
        return self.public_rpcs + sorted(name.removeprefix(".") for name in self.public_types)

    def render_lines(self) -> Iterator[str]:
        yield HEADING
        for file in self.files:
            for index, service in enumerate(file.service):
                if any(map(get_role, service.method)):
                    yield from self._render_service(file, service, (file.name, file.SERVICE_FIELD_NUMBER, index))
        yield "## Types"
        for name in sorted(self.public_types, key=self._format_title):
            yield from self._render_type(name)

    def _index_types(self, scope: str, path: SourcePath, types: Iterable[Any]) -> None:
        for index, descriptor in enumerate(types):
            name = f"{scope}.{descriptor.name}"
            self.types[name] = descriptor, (*path, index)
            if isinstance(descriptor, pb.DescriptorProto):
                self._index_types(name, (*path, index, descriptor.NESTED_TYPE_FIELD_NUMBER), descriptor.nested_type)
                self._index_types(name, (*path, index, descriptor.ENUM_TYPE_FIELD_NUMBER), descriptor.enum_type)

    def _add_public_type(self, name: str) -> None:
        if name.startswith(".steproute.") and name not in self.public_types:
            if not self._is_map_entry(name):
                self.public_types.add(name)
            for field in getattr(self.types[name][0], "field", ()):
                self._add_public_type(field.type_name)

    def _is_map_entry(self, name: str) -> bool:
        return name in self.types and getattr(self.types[name][0].options, "map_entry", False)

    def _format_title(self, name: str) -> str:
        """Return the short name of the type `name`, prefixed with its package if another public type shares it."""
        _, _, package, _, short_name = name.split(".", 4)
        is_ambiguous = sum(other.split(".", 4)[4] == short_name for other in self.public_types) > 1
        return f"{package}.{short_name}" if is_ambiguous else short_name

    def _render_link(self, name: str) -> str:
        if name not in self.public_types:
            return f"`{name[1:]}`"
        return f"[{self._format_title(name)}](#{self._format_title(name).lower().replace('.', '')})"

    def _render_row(self, path: SourcePath, *cells: str) -> str:
        return "| " + " | ".join((*cells, self.comments[path].replace("|", r"\|"))) + " |"

    def _render_service(
        self, file: pb.FileDescriptorProto, service: pb.ServiceDescriptorProto, path: SourcePath
    ) -> Iterator[str]:
        yield f"## {service.name}\n\n`{file.package}.{service.name}`. {self.comments[path]}\n"
        yield "| RPC | Request | Response | Role | What it does |\n|---|---|---|---|---|"
        for index, method in enumerate(service.method):
            if role := get_role(method):
                request, response = self._render_link(method.input_type), self._render_link(method.output_type)
                response = f"stream of {response}" if method.server_streaming else response
                yield self._render_row(
                    (*path, service.METHOD_FIELD_NUMBER, index), f"`{method.name}`", request, response, role
                )
        yield ""

    def _render_type(self, name: str) -> Iterator[str]:
        descriptor, path = self.types[name]
        yield f"\n### {self._format_title(name)}\n\n`{name[1:]}`. {self.comments[path]}"
        if isinstance(descriptor, pb.EnumDescriptorProto):
            yield "\n| Value | Meaning |\n|---|---|"
            for index, value in enumerate(descriptor.value):
                yield self._render_row((*path, descriptor.VALUE_FIELD_NUMBER, index), f"`{value.name}`")
        elif descriptor.field:
            yield "\n| Field | Type | Meaning |\n|---|---|---|"
            for index, field in enumerate(descriptor.field):
                type_text = self._render_field_type(field)
                if field.HasField("oneof_index") and not field.proto3_optional:
                    type_text += f", one of `{descriptor.oneof_decl[field.oneof_index].name}`"
                yield self._render_row((*path, descriptor.FIELD_FIELD_NUMBER, index), f"`{field.name}`", type_text)

    def _render_field_type(self, field: pb.FieldDescriptorProto) -> str:
        if self._is_map_entry(field.type_name):
            return "map of " + " to ".join(map(self._render_field_type, self.types[field.type_name][0].field))
        type_text = self._render_link(field.type_name) if field.type_name else field.Type.Name(field.type)[5:].lower()
        if field.label == field.LABEL_REPEATED:
            return f"list of {type_text}"
        return f"optional {type_text}" if field.proto3_optional else type_text


def get_role(method: pb.MethodDescriptorProto) -> str:
    """Return the minimum role for `method`, or an empty string if only the services may call it."""
    level = method.options.Extensions[access]
    return Access.Name(level).removeprefix("ACCESS_").lower() if level else ""


if __name__ == "__main__":
    reference = ApiReference(pb.FileDescriptorSet.FromString(sys.stdin.buffer.read()))
    print(*(reference.list_public_names() if sys.argv[1:] == ["--names"] else reference.render_lines()), sep="\n")
