"""The classifier servicer: tries the label cache, then the classifier model, then falls back to the rules."""

from contextlib import suppress

from steproute.adapter.v1.adapter_pb2 import DispatchRequest
from steproute.admin.v1.config_pb2 import Model
from steproute.classifier.v1.classifier_pb2 import ClassifyRequest, ClassifyResponse, Quote
from steproute.common.v1.labels_pb2 import CLASSIFIER_SOURCE_CACHE, CLASSIFIER_SOURCE_LLM, THINKING_NONE, Labels
from steproute.common.v1.routing_pb2 import PURPOSE_CLASSIFICATION, Dispatched, Target
from steproute_services.classification.labelling import label_by_rules, merge_llm_labels
from steproute_services.classification.sample import estimate_tokens
from steproute_services.classifier.llm import (
    build_excerpt,
    build_prompt,
    compute_cache_key,
    compute_timeout_ms,
    parse_llm_labels,
)
from steproute_services.common.conversation import join_text
from steproute_services.common.errors import SteprouteError, is_outcome_unknown
from steproute_services.common.snapshot import WorkspaceView
from steproute_services.mesh.access import Caller
from steproute_services.mesh.node import Node
from steproute_services.routing.cost_limits import compute_input_token_bound, compute_worst_case_cost
from steproute_services.storage.ttl_store import TtlStore

MAX_CACHED_LABELS = 1_000_000
# The adapter enforces the timeout. This grace period lets it report the cost of a timed-out attempt.
_REPORT_GRACE_MS = 50


async def start(node: Node) -> ClassifierService:
    return ClassifierService(node, await TtlStore.open(node, "labels", MAX_CACHED_LABELS))


class ClassifierService:
    def __init__(self, node: Node, cache: TtlStore) -> None:
        self._node = node
        self._cache = cache

    async def Classify(self, request: ClassifyRequest, caller: Caller) -> ClassifyResponse:
        labels = label_by_rules(request.sample)
        # If the cache is unavailable, use the rules: otherwise every call would pay the model's cost and latency.
        with suppress(SteprouteError, TimeoutError):
            view = await self._node.snapshots.get_workspace(request.workspace, request.config_version)
            # A call that may not use the model still reads the cache, so a tool loop keeps its labels.
            if model := view.models.get(request.model or view.config.classifier.model):
                return await self._classify_with_llm(request, view, model, labels)
        return ClassifyResponse(labels=labels)

    async def _classify_with_llm(
        self, request: ClassifyRequest, view: WorkspaceView, model: Model, local_labels: Labels
    ) -> ClassifyResponse:
        """Return cached or new LLM labels, or `local_labels` if `model` may not be called or fails."""
        excerpt = build_excerpt(request.sample)
        key = compute_cache_key(view.name, model, excerpt)
        if cached := await self._cache.get_or_raise(key):
            return ClassifyResponse(
                labels=merge_llm_labels(local_labels, Labels.FromString(cached), CLASSIFIER_SOURCE_CACHE)
            )

        settings = view.config.classifier
        timeout_ms = compute_timeout_ms(settings.timeout_ms, request.time_left_ms)
        if not (request.model and timeout_ms and excerpt.strip()):
            return ClassifyResponse(labels=local_labels)
        prompt = build_prompt(excerpt, model)
        chain = [Target(model=model.name, deployments=request.deployments)]
        max_cost = compute_worst_case_cost(
            view, chain, compute_input_token_bound(prompt), prompt.max_output_tokens, long_lived_cache=False
        )
        if request.quote_only:
            return ClassifyResponse(labels=local_labels, quote=Quote(worst_case_nano_usd=max_cost))
        dispatch = DispatchRequest(
            workspace=view.name,
            config_version=request.config_version,
            call_id=request.call_id,
            purpose=PURPOSE_CLASSIFICATION,
            prompt=prompt,
            chain=chain,
            thinking=THINKING_NONE,
            time_left_ms=timeout_ms,
            input_tokens=estimate_tokens(prompt),
            single_charge=True,
        )
        try:
            response = await self._node.peers.adapter.Dispatch(dispatch, timeout=(timeout_ms + _REPORT_GRACE_MS) / 1000)
        except SteprouteError as error:
            cost = max_cost if is_outcome_unknown(error) else 0
            return ClassifyResponse(labels=local_labels, overhead=Dispatched(cost_nano_usd=cost))
        result = response.result
        llm_labels = parse_llm_labels(join_text(response.answer.parts))
        if llm_labels is None:
            return ClassifyResponse(labels=local_labels, overhead=result)
        self._cache.put(key, llm_labels.SerializeToString(), settings.cache_ttl_seconds)
        return ClassifyResponse(
            labels=merge_llm_labels(local_labels, llm_labels, CLASSIFIER_SOURCE_LLM), overhead=result
        )
