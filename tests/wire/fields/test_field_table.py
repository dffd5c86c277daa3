"""The field tables, against the installed SDKs and the real translation."""

from collections import Counter

import pytest

from steproute_services.wire.field_table import Outcome, load_rows
from tests.wire.fields import samples
from tests.wire.fields.render_manual import render_manual
from tests.wire.fields.sdk_types import ROOT_TYPES, build_body_pair, get_sample, list_sdk_paths
from tests.wire.fields.translation import (
    INGRESS_TYPES,
    PROVIDER_FORMATS,
    derive_outcome,
    translate_request,
    translate_response,
)
from tests.wire.ingress.samples import CHAT


def list_table_paths(format_name, section):
    return [path for row in load_rows(format_name, section) for path in row.list_paths()]


def list_cases(format_name, section):
    """Return each path of a table with its row and its steps in the SDK's types."""
    steps_by_path = list_sdk_paths(ROOT_TYPES[format_name, section], list_table_paths(format_name, section))
    rows = load_rows(format_name, section)
    return [(path, row, steps_by_path[path]) for row in rows for path in row.list_paths() if path in steps_by_path]


def list_mismatches(path, row, bodies, translate, sender_name, receiver_names):
    mismatches = []
    for receiver_name in receiver_names:
        try:
            actual = derive_outcome(*(translate(sender_name, body, receiver_name) for body in bodies))
        except Exception as error:
            actual = repr(error)
        expected = row.get_outcome(receiver_name)
        if actual != (Outcome.TRANSLATED if expected == Outcome.PASSED else expected):
            mismatches.append(f"{path} to {receiver_name}: {actual}, but the table says {expected}")
    return mismatches


@pytest.mark.parametrize(("format_name", "section"), ROOT_TYPES)
def test_table_lists_each_sdk_field_once(format_name, section):
    table_paths = list_table_paths(format_name, section)
    sdk_paths = list_sdk_paths(ROOT_TYPES[format_name, section], table_paths).keys()
    assert sorted(sdk_paths - set(table_paths)) == [], f"add these fields to wire/{format_name}/fields.toml"
    assert sorted(set(table_paths) - sdk_paths) == [], "the SDK does not have these fields"
    assert [path for path, count in Counter(table_paths).items() if count > 1] == []


@pytest.mark.parametrize("ingress_name", INGRESS_TYPES)
def test_request_fields_have_the_listed_outcomes(ingress_name):
    mismatches = []
    for path, row, steps in list_cases(ingress_name, "request"):
        changed_values = samples.CHANGED_REQUEST_VALUES | {"store": ingress_name == "chat"}
        bodies = build_body_pair(samples.BASE_REQUESTS[ingress_name], steps, samples.REQUEST_VALUES, changed_values)
        if ingress_name == "messages" and any(step.tag in samples.ASSISTANT_BLOCK_TYPES for step in steps):
            for body in bodies:
                message = body["messages"][-1]
                message["role"] = "assistant"
                blocks = [] if type(message["content"]) is str else message["content"]
                message["content"] = [*blocks, {"type": "text", "text": "Snow"}]
                body["messages"].append(samples.QUESTION)
        if path == "input[reasoning]":
            for body in bodies:
                body["input"].append({"role": "assistant", "content": [{"type": "output_text", "text": "Snow"}]})
        if path.endswith(".file_url"):
            bodies[1]["input"][-1]["content"][-1].update(file_data=None, file_url="https://example.com/report.pdf")
        mismatches += list_mismatches(path, row, bodies, translate_request, ingress_name, PROVIDER_FORMATS)
    assert not mismatches, "\n".join(mismatches)


@pytest.mark.parametrize("format_name", samples.BASE_RESPONSES)
def test_response_fields_have_the_listed_outcomes(format_name):
    mismatches = []
    for path, row, steps in list_cases(format_name, "response"):
        base_body = samples.BASE_RESPONSES[format_name]
        bodies = build_body_pair(base_body, steps, samples.RESPONSE_VALUES, samples.CHANGED_RESPONSE_VALUES)
        if add_context := get_sample(samples.RESPONSE_CONTEXTS, path):
            for body in bodies:
                add_context(body)
        mismatches += list_mismatches(path, row, bodies, translate_response, format_name, INGRESS_TYPES)
    assert not mismatches, "\n".join(mismatches)


def test_gemini_receives_exactly_the_translated_fields():
    body = translate_request("chat", CHAT | {"stop": "END", "top_k": 5, "seed": 1}, "gemini").output["body"]
    sent_paths = {*body, *body["generationConfig"], *body["tools"][0]}
    rows = [row for row in load_rows("gemini", "provider_request") if row.default_outcome == Outcome.TRANSLATED]
    expected_paths = {path for row in rows for path in row.list_paths()}
    assert sent_paths - {"contents", "generationConfig"} == expected_paths


def test_manual_is_current(pytestconfig):
    assert (pytestconfig.rootpath / "docs/fields.md").read_text() == render_manual(), "run `make generate`"
