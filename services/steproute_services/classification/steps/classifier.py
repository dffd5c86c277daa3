"""Determines a request's step class from its user message, system prompt and tools."""

import re
from functools import lru_cache
from typing import NamedTuple

from ahocorasick_rs import AhoCorasick

from steproute.classifier.v1.classifier_pb2 import Sample
from steproute_services.classification.steps.model import (
    CODER,
    CRITIC,
    FORMATTER,
    HIGH_RISK,
    LOW_RISK,
    NONE,
    PLANNER,
    SUMMARISER,
    Prediction,
    StepModel,
)
from steproute_services.classification.steps.risk_cues import find_cued_classes, is_transformation_request
from steproute_services.classification.steps.tools import matches_tools, split_definitions

_SYSTEM_PROMPT_CACHE_SIZE = 1024

# A wrong low-risk class routes hard work to a weak model, so low-risk predictions have stricter thresholds.
_MIN_CONFIDENCE = 0.45
_MAX_HIGH_RISK_PROBABILITY = 0.13
# A request to fill in arguments names a function, which always gives `coder` some probability.
_MAX_FORMATTER_HIGH_RISK_PROBABILITY = 0.25
_MIN_CUED_HIGH_RISK_PROBABILITY = 0.2
_MIN_LIKELY_HIGH_RISK_PROBABILITY = 0.6
_MAX_RISK_KEYWORD_SHARE = 0.05
_HIGH_CONFIDENCE = 0.7
_VERY_HIGH_CONFIDENCE = 0.9

# Above these limits, a request with tools is a general agent turn, not text to convert into arguments.
_MAX_FORMATTER_TEXT_CHARS = 1200
_MAX_FORMATTER_SYSTEM_CHARS = 1500
_MAX_PARAPHRASE_CHARS = 400
_MAX_PARAPHRASE_TOOLS = 8
_MIN_PARAPHRASE_WORDS = 5
_MIN_TOOL_REQUEST_WORDS = 3

# Text that starts like a source file, optionally after one introductory line,
# is a coding request regardless of any instructions in its comments.
_SOURCE_FILE = re.compile(
    r"""(?:[^\n]{1,80}:\r?\n)?\s{0,8}(?:```\w{0,12}\s)?(?:
        (?:def|func|fn|function)\ \w{1,80}[(<] | class\ \w{1,80}\ ?[:({] | from\ [\w.]{1,80}\ import\b
        | (?:public|private)\ [\w\ <>\[\],]{1,80}[({] | \"{3}[^\"]{1,600}\"{3}\s{1,4}def\b
        | (?:import|package)\ [\w.*]{1,80}(?:;|\r?\n|\ as\b) | \#include | \#!/ | <\?php | //\  | /\*
    )""",
    re.VERBOSE,
)
_SOURCE_FILE_PREDICTION = Prediction(CODER, _HIGH_CONFIDENCE, _HIGH_CONFIDENCE)
# A tool's name, then a description that starts with a verb of retrieval. Its technical terms do not imply coding.
_RETRIEVAL_TOOL = re.compile(r"(?i)\S+ (?:gets?|fetch(?:es)?|retrieves?) ")
_SOFTWARE_TERMS = (
    "programming,software,coding,codebase,source code,source file,the code,repository, repo ,pull request,"
    "unit test,failing test,test suite,traceback,stack trace, bug,debug,refactor,compile,```,.py"
)
_SOFTWARE_TERM_SCANNER = AhoCorasick(_SOFTWARE_TERMS.split(","))


class _SystemPromptAnalysis(NamedTuple):
    """The class predicted from a system prompt's prose, and the tool definitions embedded in it."""

    step_class: str
    confidence: float
    prose_chars: int
    tool_definitions: str


class StepClassifier:
    def __init__(self, model: StepModel) -> None:
        self._model = model
        self._analyze_cached = lru_cache(_SYSTEM_PROMPT_CACHE_SIZE)(self._analyze_system_prompt)

    def classify(self, sample: Sample) -> str:
        """Return one of `model.CLASSES`: `none` unless a class is predicted with confidence."""
        system = self._analyze_cached(sample.system_text)
        user_prediction = self._model.predict(sample.user_text)
        if (
            user_prediction.high_risk_probability < _HIGH_CONFIDENCE
            and user_prediction.step_class != FORMATTER
            and _SOURCE_FILE.match(sample.user_text)
        ):
            user_prediction = _SOURCE_FILE_PREDICTION
        step_class = (
            _classify_user_text(user_prediction, sample)
            if system.step_class == NONE
            else _reconcile_classes(user_prediction, system)
        )
        if sample.has_coding_tools and _is_coding_agent_turn(sample, step_class, user_prediction):
            return CODER
        tools = sample.tools_text or system.tool_definitions
        if tools and self._is_formatter_request(sample, tools, user_prediction, system):
            step_class = FORMATTER if step_class == FORMATTER or not find_cued_classes(sample.user_text) else NONE
        elif tools and system.step_class == NONE and _is_tool_request(sample, tools, step_class, user_prediction):
            step_class = NONE
        return NONE if step_class == FORMATTER and sample.continuation else step_class

    def _analyze_system_prompt(self, system_text: str) -> _SystemPromptAnalysis:
        prose, definitions = split_definitions(system_text)
        prediction = self._model.predict(prose)
        step_class = _get_confident_class(prediction)
        # The system prompt applies to every call, so an incidental "be brief" must not label them all as summaries.
        if step_class in LOW_RISK and (
            prediction.confidence < _HIGH_CONFIDENCE or _find_conflicting_classes(prose, step_class)
        ):
            step_class = NONE
        return _SystemPromptAnalysis(step_class, prediction.confidence, len(prose), definitions)

    def _is_formatter_request(
        self, sample: Sample, tools: str, user_prediction: Prediction, system: _SystemPromptAnalysis
    ) -> bool:
        """Return whether the request only needs its text converted into arguments for one of `tools`."""
        text, user_class = sample.user_text, _get_confident_class(user_prediction)
        if system.step_class not in (NONE, FORMATTER):
            return False
        if user_prediction.high_risk_probability >= _HIGH_CONFIDENCE:
            # A tool request in technical terms is predicted as coding, but it paraphrases one tool's description.
            is_short = len(text) <= _MAX_PARAPHRASE_CHARS and "\n" not in text
            return is_short and self._is_tool_paraphrase(text, tools)
        if sample.tool_required and user_class == NONE:
            return self._is_low_risk_tool(tools)
        if len(text) > _MAX_FORMATTER_TEXT_CHARS or system.prose_chars > _MAX_FORMATTER_SYSTEM_CHARS:
            return False
        if user_class in LOW_RISK:
            has_attached_content = "\n" in text or ": " in text
            return not has_attached_content and matches_tools(
                text, tools, 2 if user_prediction.confidence >= _VERY_HIGH_CONFIDENCE else 1
            )
        return matches_tools(text, tools, 3 if user_prediction.high_risk_probability >= _MIN_CONFIDENCE else 1)

    def _is_tool_paraphrase(self, text: str, tools: str) -> bool:
        """Return whether `text` shares at least `_MIN_PARAPHRASE_WORDS` words with one low-risk tool in `tools`."""
        if tools.count("\n") >= _MAX_PARAPHRASE_TOOLS or not matches_tools(text, tools, _MIN_PARAPHRASE_WORDS):
            return False
        return any(
            matches_tools(text, tool, _MIN_PARAPHRASE_WORDS)
            and (_RETRIEVAL_TOOL.match(tool) or self._is_low_risk_tool(tool))
            for tool in tools.split("\n")
        )

    def _is_low_risk_tool(self, definition: str) -> bool:
        """Return false for a tool that is a structured-output schema for a plan, a grade or code."""
        return self._model.predict(definition.lstrip("[{").partition("{")[0]).high_risk_probability < _HIGH_CONFIDENCE


def _is_coding_agent_turn(sample: Sample, step_class: str, user_prediction: Prediction) -> bool:
    """Return whether a request with coding tools is about software, in its user message or its system prompt.

    Such instructions are long and mention every kind of work, so only an explicit request to plan, review or
    summarize keeps `step_class`.
    """
    if (
        step_class in (PLANNER, CRITIC, SUMMARISER)
        and step_class == user_prediction.step_class
        and user_prediction.confidence >= _VERY_HIGH_CONFIDENCE
        and (step_class == SUMMARISER or len(sample.user_text) <= _MAX_PARAPHRASE_CHARS)
    ):
        return False
    return any(
        _SOFTWARE_TERM_SCANNER.find_matches_as_indexes(text.lower()) for text in (sample.system_text, sample.user_text)
    )


def _is_tool_request(sample: Sample, tools: str, step_class: str, user_prediction: Prediction) -> bool:
    """Return whether an uncertain high-risk `step_class` is better explained as a request to use one of `tools`."""
    if step_class not in HIGH_RISK or user_prediction.confidence >= _VERY_HIGH_CONFIDENCE:
        return False
    text = sample.user_text
    return (
        not sample.has_coding_tools
        and len(text) <= _MAX_PARAPHRASE_CHARS
        and (user_prediction.confidence < _HIGH_CONFIDENCE or matches_tools(text, tools, _MIN_TOOL_REQUEST_WORDS))
        and not find_cued_classes(text)
    )


def _classify_user_text(prediction: Prediction, sample: Sample) -> str:
    """Return the confident class of `prediction`, but never a low-risk one if the text has a sign of high-risk work.

    A cue decides the class only where the model also gives high-risk work some probability.
    """
    step_class, text = _get_confident_class(prediction), sample.user_text
    is_plausibly_high_risk = prediction.high_risk_probability >= _MIN_CUED_HIGH_RISK_PROBABILITY
    if step_class in HIGH_RISK or (step_class == NONE and not is_plausibly_high_risk):
        return step_class
    if cued_classes := _find_conflicting_classes(text, step_class):
        return cued_classes.pop() if is_plausibly_high_risk and len(cued_classes) == 1 else NONE
    if step_class == NONE:
        is_likely_high_risk = (
            prediction.high_risk_probability >= _MIN_LIKELY_HIGH_RISK_PROBABILITY and not sample.tools_text
        )
        return prediction.high_risk_class if is_likely_high_risk else NONE
    is_low_risk = step_class == FORMATTER or is_transformation_request(text, has_history=sample.turns > 1)
    return step_class if is_low_risk else NONE


def _find_conflicting_classes(text: str, step_class: str) -> set[str]:
    """Return the high-risk classes that `text` has a cue for, except `coder` if `step_class` is the formatter."""
    return find_cued_classes(text) - ({CODER} if step_class == FORMATTER else set())


def _get_confident_class(prediction: Prediction) -> str:
    """Return the predicted class, or `none` if its confidence is low or a low-risk class has signs of high risk."""
    step_class, confidence, high_risk_probability, risk_keyword_share, _ = prediction
    max_probability = _MAX_FORMATTER_HIGH_RISK_PROBABILITY if step_class == FORMATTER else _MAX_HIGH_RISK_PROBABILITY
    is_uncertain = confidence < _MIN_CONFIDENCE or (
        step_class in LOW_RISK
        and (high_risk_probability > max_probability or risk_keyword_share > _MAX_RISK_KEYWORD_SHARE)
    )
    return NONE if is_uncertain else step_class


def _reconcile_classes(user_prediction: Prediction, system: _SystemPromptAnalysis) -> str:
    """Choose between the user message's class and the system prompt's.

    The system prompt usually wins: when it defines a task, the user message is that task's input.
    """
    user_class = _get_confident_class(user_prediction)
    if user_class == NONE:
        return system.step_class
    if system.step_class == CODER:
        # A coding agent's one system prompt also covers its planning turns and the compaction of its history.
        return (
            user_class
            if user_class in (PLANNER, SUMMARISER) and user_prediction.confidence >= _VERY_HIGH_CONFIDENCE
            else CODER
        )
    if system.step_class in HIGH_RISK and user_class in LOW_RISK:
        return system.step_class
    return (
        system.step_class if system.confidence >= min(user_prediction.confidence, _VERY_HIGH_CONFIDENCE) else user_class
    )
