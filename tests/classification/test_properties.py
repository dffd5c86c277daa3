from math import exp
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from steproute.common.v1 import conversation_pb2 as pb
from steproute.common.v1.annotations_pb2 import Annotations
from steproute.common.v1.labels_pb2 import STEP_CLASS_TOOL_ARG_FORMATTER
from steproute_services.classification.labelling import label_by_rules
from steproute_services.classification.sample import build_sample
from steproute_services.classification.steps.lexicon import TOKEN_NAMES
from steproute_services.classification.steps.model import CLASSES, NONE_BIAS, WEIGHT_SCALE, StepModel
from steproute_services.classification.steps.sentences import extract_text_features
from steproute_services.classifier.llm import MAX_EXCERPT_CHARS, build_excerpt, compute_timeout_ms, parse_llm_labels

words = st.sampled_from([*TOKEN_NAMES, "Oslo", ".", "\n", '{"a": 1}', "é", "总结", "\u2019", "Parameters:"])
phrases = st.lists(words, max_size=40).map(" ".join)
texts = phrases | st.text(max_size=60)
messages = st.builds(pb.Message, role=st.sampled_from(pb.Role.values()[1:]), text=texts)
tools = st.lists(st.builds(pb.Tool, name=words, description=texts), max_size=3)
prompts = st.builds(pb.Prompt, messages=st.lists(messages, max_size=5), tools=tools)


def make_sample(prompt):
    return build_sample(prompt, Annotations(), streaming=False)


def make_prompt(text, **fields):
    return pb.Prompt(messages=[pb.Message(role=pb.ROLE_USER, text=text)], **fields)


@given(prompts)
def test_any_prompt_gets_complete_labels(prompt):
    labels = label_by_rules(make_sample(prompt))

    assert all([labels.task_type, labels.tier, labels.suggested_thinking, 1 <= labels.complexity <= 5])


@given(phrases)
def test_labels_are_case_insensitive(text):
    assert label_by_rules(make_sample(make_prompt(text.upper()))) == label_by_rules(
        make_sample(make_prompt(text.lower()))
    )


@given(phrases, tools, texts)
def test_a_tool_result_changes_no_label_but_the_formatter(text, tools, result):
    prompt = make_prompt(f"Hello. {text}", tools=tools)
    before = label_by_rules(make_sample(prompt))
    prompt.messages.add(role=pb.ROLE_TOOL).parts.add().tool_result.text = result
    after = label_by_rules(make_sample(prompt))

    assert (after.task_type, after.complexity) == (before.task_type, before.complexity)
    assert after.step_class == (0 if before.step_class == STEP_CLASS_TOOL_ARG_FORMATTER else before.step_class)


@pytest.mark.parametrize("unit", ["a", "\n", "?", "总结", '{"', "plan. ", "user:\n", "_"])
def test_a_huge_prompt_is_labelled_from_a_small_sample(unit):
    huge = unit * 500_000
    prompt = make_prompt(huge, tools=[pb.Tool(name="t", description=huge)])
    prompt.messages.add(role=pb.ROLE_SYSTEM, text=huge)
    small = make_sample(prompt)

    assert len(small.user_text + small.system_text + small.tools_text) < 14_100
    assert len(build_excerpt(small)) == MAX_EXCERPT_CHARS
    assert label_by_rules(small).complexity == 4


@given(st.lists(phrases, max_size=6).map(". ".join), st.integers())
def test_prediction_equals_the_weighted_sum_of_training_features(text, seed):
    rng, sentences = Random(seed), extract_text_features(text)
    weights = {feature: [rng.randint(-30, 30) for _ in range(8)] for features in sentences for feature in features}
    sums = [
        [sum(weights[feature][lane] for feature in features) / WEIGHT_SCALE for lane in range(8)]
        for features in sentences
    ]
    weighted_scores = [(1, [NONE_BIAS, 0, 0, 0, 0, 0, 0])] + [(exp(min(row[0], 15)), row[1:]) for row in sums]
    attention = sum(share for share, _ in weighted_scores)
    odds = [exp(sum(share * row[index] for share, row in weighted_scores) / attention) for index in range(len(CLASSES))]

    prediction = StepModel(weights).predict(text)

    assert prediction.confidence == pytest.approx(max(odds) / sum(odds), abs=0.02)
    assert prediction.high_risk_probability == pytest.approx(sum(odds[1:4]) / sum(odds), abs=0.02)


@given(st.text(max_size=10), st.none() | st.booleans() | st.integers(-2, 8) | st.floats(0, 6) | st.just('"3"'))
def test_only_an_integer_complexity_from_one_to_five_is_accepted(prefix, complexity):
    complexity_json = str(complexity).lower().replace("none", "null")
    completion = f'{prefix.replace("{", "")}{{"task_type": "code", "complexity": {complexity_json}}}'

    assert (parse_llm_labels(completion) is not None) == (
        type(complexity) in (int, float) and complexity in (1, 2, 3, 4, 5)
    )


@given(st.integers(100, 60_000), st.integers(0, 600_000))
def test_llm_timeout_is_at_most_a_quarter_of_the_remaining_time(timeout_ms, time_left_ms):
    assert compute_timeout_ms(timeout_ms, time_left_ms) <= min(timeout_ms, time_left_ms / 4)
