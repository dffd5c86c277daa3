"""Computes all the labels of a request locally."""

from functools import lru_cache

from steproute.classifier.v1.classifier_pb2 import Sample
from steproute.common.v1 import labels_pb2 as pb
from steproute_services.classification.language import is_non_english, is_non_english_cached
from steproute_services.classification.rules import (
    classify_task,
    compute_complexity,
    compute_llm_tier,
    compute_rule_tier,
    suggest_thinking,
)
from steproute_services.classification.steps.classifier import StepClassifier
from steproute_services.classification.steps.model import StepModel
from steproute_services.common.enum_codec import STEP_CLASS
from steproute_services.common.labels import HIGH_RISK

_STEP_CLASSIFIER = StepClassifier(StepModel.load_default())


def label_by_rules(sample: Sample) -> pb.Labels:
    """Return the labels of `sample`, in bounded time and with no I/O, so the router can call it directly.

    The result is cached and shared between requests: do not mutate it.
    """
    task_type, is_demanding = classify_task(sample.user_text, sample.turns)
    declared_class = sample.declared_class
    step_class = declared_class or STEP_CLASS.values.get(_STEP_CLASSIFIER.classify(sample), pb.STEP_CLASS_UNSPECIFIED)
    return _build_labels(
        task_type,
        is_demanding,
        step_class,
        bool(declared_class),
        compute_complexity(sample.conversation_tokens + sample.boilerplate_tokens, is_demanding),
        step_class not in HIGH_RISK and (is_non_english(sample.user_text) or is_non_english_cached(sample.system_text)),
        *sample.capabilities[:],
    )


@lru_cache(maxsize=4096)
def _build_labels(
    task_type: pb.TaskType.ValueType,
    is_demanding: bool,
    step_class: pb.StepClass.ValueType,
    is_class_declared: bool,
    complexity: int,
    is_non_english: bool,
    *capabilities: pb.Capability.ValueType,
) -> pb.Labels:
    return pb.Labels(
        task_type=task_type,
        complexity=complexity,
        source=pb.CLASSIFIER_SOURCE_HEURISTIC,
        step_class=step_class,
        step_class_declared=is_class_declared,
        tier=compute_rule_tier(
            task_type, step_class, has_tools=pb.CAPABILITY_TOOLS in capabilities, is_non_english=is_non_english
        ),
        capabilities=capabilities,
        suggested_thinking=suggest_thinking(task_type, step_class, is_demanding),
    )


def merge_llm_labels(
    local_labels: pb.Labels, llm_labels: pb.Labels, source: pb.ClassifierSource.ValueType
) -> pb.Labels:
    """Combine the task type, complexity and capabilities of `llm_labels` with the local step class.

    The tier and the suggested thinking level are recomputed from the combination.
    """
    return pb.Labels(
        task_type=llm_labels.task_type,
        complexity=llm_labels.complexity,
        source=source,
        step_class=local_labels.step_class,
        step_class_declared=local_labels.step_class_declared,
        tier=compute_llm_tier(llm_labels.complexity, llm_labels.task_type, local_labels.step_class),
        capabilities=local_labels.capabilities,
        suggested_capabilities=sorted(set(llm_labels.capabilities).difference(local_labels.capabilities)),
        suggested_thinking=suggest_thinking(
            llm_labels.task_type, local_labels.step_class, is_demanding=llm_labels.complexity >= 4
        ),
    )
