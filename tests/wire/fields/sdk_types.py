"""Lists the fields of the official SDKs' types, and builds JSON bodies that set one of them."""

import copy
import typing
from collections.abc import Iterable
from enum import Enum
from functools import cache
from typing import Literal, NamedTuple, get_args, get_origin, get_type_hints

import pydantic
from anthropic.types import Message, message_create_params
from anthropic.types.beta import BetaMessage
from anthropic.types.beta import message_create_params as beta_message_create_params
from google.genai.types import GenerateContentConfig, GenerateContentResponse, Tool
from openai.types.chat import ChatCompletion, completion_create_params
from openai.types.responses import Response, response_create_params
from typing_extensions import is_typeddict

ROOT_TYPES = {
    ("chat", "request"): [completion_create_params.CompletionCreateParamsStreaming],
    ("chat", "response"): [ChatCompletion],
    ("responses", "request"): [response_create_params.ResponseCreateParamsStreaming],
    ("responses", "response"): [Response],
    ("messages", "request"): [
        beta_message_create_params.MessageCreateParamsStreaming,
        message_create_params.MessageCreateParamsStreaming,
    ],
    ("messages", "response"): [BetaMessage, Message],
    ("gemini", "provider_request"): [GenerateContentConfig, Tool],
    ("gemini", "response"): [GenerateContentResponse],
}
# Lists in which a sample changes the existing element, because a second element has another meaning.
SINGLE_ELEMENT_LISTS = ("choices", "candidates")
SCALAR_SAMPLES = {str: "sample", bytes: "c2FtcGxl", bool: True, int: 2000, float: 0.5}


class Step(NamedTuple):
    """A field on a path, and the member of its union that the path continues in."""

    path: str
    name: str
    annotation: object
    member: type | None = None
    tag: str = ""
    is_list: bool = False


def is_object_type(annotation):
    is_model = isinstance(annotation, type) and pydantic.BaseModel in annotation.__mro__[1:]
    return is_model or is_typeddict(annotation)


@cache
def get_fields(object_type):
    """Return the annotation of each field of `object_type` by its JSON name, and the names of the required fields."""
    if is_typeddict(object_type):
        annotations = get_type_hints(object_type, include_extras=True)
        return annotations, [name for name, value in annotations.items() if get_origin(value) is typing.Required]
    object_type.model_rebuild()
    fields = {field.alias or name: field for name, field in object_type.model_fields.items()}
    required_names = [name for name, field in fields.items() if field.is_required()]
    return {name: field.annotation for name, field in fields.items()}, required_names


def list_members(annotation, is_list=False):
    """Return each alternative of `annotation` other than None, with whether it is an element of a list."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if hasattr(annotation, "__value__"):
        return list_members(annotation.__value__, is_list)
    if origin in (None, Literal, dict):
        return [] if annotation is type(None) else [(annotation, is_list)]
    if origin is typing.Annotated:
        arguments = arguments[:1]
    is_list |= isinstance(origin, type) and issubclass(origin, Iterable)
    return [member for argument in arguments for member in list_members(argument, is_list)]


def list_tags(object_type):
    annotation = get_fields(object_type)[0].get("type")
    return [tag for member, _ in list_members(annotation) if get_origin(member) is Literal for tag in get_args(member)]


def list_sdk_paths(root_types, table_paths):
    """Return the steps to each field of `root_types` by path, expanding the types with a field in `table_paths`."""
    parent_paths = {path[:index] for path in table_paths for index, character in enumerate(path) if character in ".["}
    steps_by_path = {}

    def visit_object(object_type, prefix, steps):
        for name, annotation in get_fields(object_type)[0].items():
            step = Step(prefix + name, name, annotation)
            if step.path in parent_paths:
                visit_members(step, steps)
            elif name != "type":
                steps_by_path.setdefault(step.path, [*steps, step])

    def visit_members(step, steps):
        for member, is_list in list_members(step.annotation):
            for tag in (list_tags(member) or [""]) if is_object_type(member) else ():
                member_step = step._replace(member=member, tag=tag, is_list=is_list)
                if (path := get_member_path(member_step)) in parent_paths:
                    visit_object(member, f"{path}.", [*steps, member_step])
                else:
                    steps_by_path.setdefault(path, [*steps, member_step])

    for root_type in root_types:
        visit_object(root_type, "", [])
    return steps_by_path


def get_member_path(step):
    return f"{step.path}[{step.tag}]" if step.tag else step.path


def get_sample(samples, path, default=None):
    """Return a copy of the value in `samples` whose key is the longest suffix of `path`."""
    suffixes = [suffix for suffix in samples if f".{path}".endswith(f".{suffix}")]
    return copy.deepcopy(samples[max(suffixes, key=len)]) if suffixes else default


def build_value(annotation, path, samples):
    """Return the value for `path` in `samples`, or else a minimal value of type `annotation`."""
    if (sample := get_sample(samples, path)) is not None:
        return sample
    member, is_list = list_members(annotation)[0]
    if is_object_type(member):
        value = build_object(member, path, samples)
        for name, field_annotation in [] if value else list(get_fields(member)[0].items())[:1]:
            value[name] = build_value(field_annotation, f"{path}.{name}", samples)
    elif get_origin(member) is Literal:
        value = get_args(member)[0]
    elif isinstance(member, type) and issubclass(member, Enum):
        value = list(member)[-1].value
    else:
        value = SCALAR_SAMPLES.get(member, {"key": "sample"})
    return [value] if is_list else value


def build_object(object_type, path, samples):
    annotations, required_names = get_fields(object_type)
    required = {name: build_value(annotations[name], f"{path}.{name}", samples) for name in required_names}
    return required | get_sample(samples, f"{path}.*", {})


def build_body_pair(base_body, steps, samples, changed_samples):
    """Return two copies of `base_body` that differ only in the field at the end of `steps`."""
    body = owner = copy.deepcopy(base_body)
    *parent_steps, last_step = steps
    for step in parent_steps:
        existing = owner.get(step.name)
        if step.name in SINGLE_ELEMENT_LISTS:
            owner = existing[0]
        else:
            owner = existing if type(existing) is dict and not step.tag else _add_member(owner, step, samples)
    body_before = copy.deepcopy(body)
    if last_step.member:
        _add_member(owner, last_step, samples)
    else:
        value = build_value(last_step.annotation, last_step.path, samples)
        if value == owner.get(last_step.name) == "sample":
            value = "other"
        owner[last_step.name] = get_sample(changed_samples, last_step.path, value)
    return body_before, body


def _add_member(owner, step, samples):
    member = build_object(step.member, get_member_path(step), samples) | ({"type": step.tag} if step.tag else {})
    existing = owner.get(step.name)
    owner[step.name] = [*(existing if type(existing) is list else ()), member] if step.is_list else member
    return member
