-- The candidate that served a call, and what its cascade did.

ALTER TABLE call_records
    ADD COLUMN IF NOT EXISTS candidate_id LowCardinality(String),
    ADD COLUMN IF NOT EXISTS cascade_members Array(LowCardinality(String)),
    ADD COLUMN IF NOT EXISTS cascade_agreed Bool,
    ADD COLUMN IF NOT EXISTS cascade_escalation_reason LowCardinality(String),
    ADD COLUMN IF NOT EXISTS cascade_added_latency_ms UInt32,
    ADD COLUMN IF NOT EXISTS cascade_added_cost_nano_usd Int64;

ALTER TABLE call_inbox MODIFY COLUMN call Tuple(
    status Int32,
    routing Tuple(
        model String,
        provider String,
        deployment String,
        labels Tuple(
            task_type Int32, complexity UInt32, source Int32, step_class Int32, step_class_declared Bool,
            tier Int32, capabilities Array(Int32), suggested_capabilities Array(Int32), suggested_thinking Int32
        ),
        tier Int32,
        thinking Int32,
        thinking_source Int32,
        cost_nano_usd Nullable(Int64),
        usage Tuple(
            input_tokens UInt64, cache_read_tokens UInt64, cache_write_tokens UInt64,
            long_cache_write_tokens UInt64, output_tokens UInt64, reasoning_tokens UInt64, estimated Bool
        ),
        run_id String,
        step_id String,
        policies Array(String),
        weights Tuple(cost Float64, latency Float64, quality Float64),
        attempts Array(Tuple(
            model String, provider String, deployment String, failure Tuple(reason Int32, message String),
            http_status UInt32, duration_ms UInt32, first_token_ms UInt32, skipped Bool
        )),
        receipt Tuple(baseline String, baseline_cost_nano_usd Int64, saving_nano_usd Int64),
        reason String,
        basis Int32,
        candidate_id String,
        cascade Tuple(
            members Array(String), agreed Bool, escalation_reason String,
            added_latency_ms UInt32, added_cost_nano_usd Int64
        ),
        notes Array(String)
    ),
    failure Tuple(reason Int32, message String),
    config_version UInt64,
    key String,
    team String,
    agent String,
    user String,
    run_declared Bool,
    step_declared Bool,
    parent_step_id String,
    requested_model String,
    resolved_as String,
    door String,
    streamed Bool,
    candidates Array(Tuple(
        model String, removed String,
        score Float64, cost_score Float64, latency_score Float64, quality_score Float64
    )),
    upstream_model String,
    rates Tuple(input Int64, output Int64, cache_read Int64, cache_write Int64, long_cache_write Int64),
    platform Bool,
    overhead_nano_usd Int64,
    duration_ms UInt32,
    estimated_input_tokens UInt32,
    finish_reason Int32,
    failed_checks Array(String),
    discover Bool,
    cohort Int32,
    would_be_model String,
    optimized Bool,
    prompt_text String,
    answer_text String,
    strategy Int32,
    warm_tokens UInt32
);

ALTER TABLE file_calls MODIFY QUERY
WITH [
    'invalid_key', 'forbidden', 'invalid_request', 'request_too_large', 'unknown_model', 'not_found', 'blocked',
    'no_matching_model', 'budget_exceeded', 'rate_limited', 'provider_rejected', 'context_too_long',
    'provider_rate_limited', 'provider_failed', 'unsupported_feature', 'deadline_exceeded', 'cancelled',
    'unavailable', 'overloaded', 'invalid_config', 'conflict', 'internal'
] AS errors
SELECT
    workspace,
    fromUnixTimestamp64Micro(time_unix_micros, 'UTC') AS time,
    id AS call_id,
    call.status != 1 AS finished,
    ['abandoned', 'answered', 'cached', 'blocked', 'failed', 'abandoned'][call.status] AS status,
    errors[call.failure.reason] AS error,
    call.failure.message AS error_message,
    call.config_version AS config_version,
    call.key AS key,
    call.team AS team,
    call.agent AS agent,
    call.user AS user,
    call.run_declared AS run_declared,
    call.step_declared AS step_declared,
    call.parent_step_id AS parent_step_id,
    call.door AS door,
    call.streamed AS streamed,
    call.optimized AS optimized,
    call.discover AS discover,
    call.requested_model AS requested_model,
    call.resolved_as AS resolved_as,
    call.would_be_model AS would_be_model,
    call.estimated_input_tokens AS estimated_input_tokens,
    call.candidates AS candidates,
    call.upstream_model AS upstream_model,
    call.platform AS platform,
    call.failed_checks AS failed_checks,
    call.duration_ms AS duration_ms,
    call.rates AS rates,
    call.overhead_nano_usd AS overhead_nano_usd,
    call.prompt_text AS prompt_text,
    call.answer_text AS answer_text,
    call.routing.run_id AS run_id,
    call.routing.step_id AS step_id,
    call.routing.policies AS policies,
    call.routing.weights AS weights,
    call.routing.reason AS reason,
    call.routing.notes AS notes,
    call.routing.model AS model,
    call.routing.provider AS provider,
    call.routing.candidate_id AS candidate_id,
    call.routing.cascade.members AS cascade_members,
    call.routing.cascade.agreed AS cascade_agreed,
    call.routing.cascade.escalation_reason AS cascade_escalation_reason,
    call.routing.cascade.added_latency_ms AS cascade_added_latency_ms,
    call.routing.cascade.added_cost_nano_usd AS cascade_added_cost_nano_usd,
    call.routing.deployment AS deployment,
    arrayMap(each -> each.deployment, call.routing.attempts) AS attempt_deployments,
    call.routing.labels.complexity AS complexity,
    call.routing.labels.step_class_declared AS step_class_declared,
    call.routing.labels.suggested_thinking AS suggested_thinking,
    call.routing.labels.suggested_capabilities AS suggested_capabilities,
    least(call.routing.usage.input_tokens, 0xFFFFFFFF) AS input_tokens,
    least(call.routing.usage.cache_read_tokens, 0xFFFFFFFF) AS cache_read_tokens,
    least(call.routing.usage.cache_write_tokens, 0xFFFFFFFF) AS cache_write_tokens,
    least(call.routing.usage.long_cache_write_tokens, 0xFFFFFFFF) AS long_cache_write_tokens,
    least(call.routing.usage.output_tokens, 0xFFFFFFFF) AS output_tokens,
    least(call.routing.usage.reasoning_tokens, 0xFFFFFFFF) AS reasoning_tokens,
    call.routing.usage.estimated AS estimated,
    call.routing.receipt.baseline AS baseline,
    call.routing.receipt.baseline_cost_nano_usd AS baseline_cost_nano_usd,
    call.routing.receipt.saving_nano_usd AS saving_nano_usd,
    ['routed', 'holdout'][call.cohort] AS cohort,
    ['balanced', 'cost', 'latency', 'quality'][call.strategy] AS strategy,
    ['stop', 'tool_calls', 'length', 'filtered', 'paused'][call.finish_reason] AS finish_reason,
    [
        'summarization', 'extraction', 'classification', 'code', 'translation', 'reasoning', 'chat', 'generation',
        'other'
    ][call.routing.labels.task_type] AS task_type,
    ['cache', 'llm', 'heuristic'][call.routing.labels.source] AS classifier,
    [
        'planner', 'coder', 'critic', 'tool-arg-formatter', 'summariser', 'extractor'
    ][call.routing.labels.step_class] AS step_class,
    ['simple', 'medium', 'complex'][call.routing.tier] AS tier,
    ['none', 'low', 'medium', 'high'][call.routing.thinking] AS thinking,
    ['client', 'default', 'auto'][call.routing.thinking_source] AS thinking_source,
    [
        'score', 'alias', 'pin', 'forced', 'tool_loop', 'continuity', 'anchor', 'verdict'
    ][call.routing.basis] AS basis,
    arrayMap(each -> ['vision', 'json_mode', 'tools', 'streaming'][each], call.routing.labels.capabilities)
        AS capabilities,
    call.routing.labels.tier AS graded_tier,
    ['under 1k', '1k to 10k', '10k to 100k', 'over 100k'][
        1 + (estimated_input_tokens >= 1000) + (estimated_input_tokens >= 10000) + (estimated_input_tokens >= 100000)
    ] AS prompt_size,
    arrayMap(
        each -> (
            each.model, each.provider, errors[each.failure.reason], each.failure.message,
            each.http_status, each.duration_ms, each.first_token_ms, each.skipped
        ),
        call.routing.attempts
    ) AS attempts,
    arrayCount(each -> NOT each.skipped, call.routing.attempts) AS attempt_count,
    arrayExists(each -> each.skipped OR each.failure.reason != 0, call.routing.attempts) AS troubled,
    toInt64(intDiv(
        toInt128(greatest(toInt64(least(call.warm_tokens, input_tokens)) - toInt64(cache_read_tokens), 0))
            * greatest(call.rates.input - call.rates.cache_read, 0),
        1000000
    )) * (call.status = 2) AS cache_miss_nano_usd,
    call.routing.cost_nano_usd IS NOT NULL AS priced,
    ifNull(call.routing.cost_nano_usd, 0) AS cost_nano_usd
FROM call_inbox;

-- A view's columns are fixed when it is created, so each view that selects `*` is created again.
CREATE OR REPLACE VIEW calls AS
SELECT
    * EXCEPT (
        graded_tier, suggested_thinking, suggested_capabilities, troubled, priced, call_hash, run_hash, step_hash,
        attempt_deployments
    )
    REPLACE (
        toBool(finished) AS finished,
        nullIf(step_class, '') AS step_class,
        if(priced, records.cost_nano_usd, NULL) AS cost_nano_usd
    ),
    if(priced, toDecimal128(records.cost_nano_usd, 9) / 1000000000, NULL) AS cost_usd,
    toDecimal128(overhead_nano_usd, 9) / 1000000000 AS overhead_usd,
    toDecimal128(baseline_cost_nano_usd, 9) / 1000000000 AS baseline_cost_usd,
    toDecimal128(saving_nano_usd, 9) / 1000000000 AS saving_usd
FROM call_records AS records FINAL;

CREATE OR REPLACE VIEW graded_records AS
SELECT
    records.*,
    call_hash IN (SELECT target FROM outcome_records WHERE call_id != '')
        OR step_hash IN (SELECT target FROM outcome_records WHERE step_id != '') AS graded,
    CAST(
        greatest(of_call.severity, of_step.severity) AS Enum8('' = 0, 'edited' = 1, 'rejected' = 2, 'retried' = 3)
    ) AS fault
FROM call_records AS records FINAL
LEFT ANY JOIN (SELECT target, severity FROM faults) AS of_call ON records.call_hash = of_call.target
LEFT ANY JOIN (SELECT target, severity FROM faults) AS of_step ON records.step_hash = of_step.target;

CREATE OR REPLACE VIEW wasted_records AS
SELECT
    *,
    cost_nano_usd * (fault = 'retried' OR status IN ('failed', 'abandoned')) AS retry,
    cost_nano_usd * (fault = 'rejected' AND retry = 0) AS rejection,
    cache_miss_nano_usd * (retry + rejection = 0) AS cache_miss,
    status = 'answered' AND priced AND retry + rejection = 0 AS comparable
FROM graded_records;

CREATE OR REPLACE VIEW call_outcomes AS
SELECT
    workspace, time, call_id, agent, run_id, step_id, model, candidate_id,
    if(fault = '', 'good', toString(fault)) AS grade
FROM graded_records
WHERE graded;

CREATE OR REPLACE VIEW steps AS
SELECT
    workspace,
    agent,
    step_id,
    max(step_declared) AS declared,
    sum(called) AS calls,
    toDecimal128(sum(cost), 9) / 1000000000 AS cost_usd,
    toDecimal128(sum(saving), 9) / 1000000000 AS saving_usd,
    any(confirmed.cheapest_confirmed_model) AS cheapest_confirmed_model,
    toDecimal128(sum(retries), 9) / 1000000000 AS retry_waste_usd,
    toDecimal128(sum(rejections), 9) / 1000000000 AS rejection_waste_usd,
    toDecimal128(sum(cache_misses), 9) / 1000000000 AS cache_miss_waste_usd,
    toDecimal128(greatest(sumIf(
        comparable_cost - comparable_calls * confirmed_cost,
        confirmed.cheapest_confirmed_model != '' AND confirmed.cheapest_confirmed_model != candidate
    ), 0), 9) / 1000000000 AS model_gap_waste_usd,
    retry_waste_usd + rejection_waste_usd + cache_miss_waste_usd + model_gap_waste_usd AS waste_usd
FROM (
    SELECT
        workspace, agent, step_id, if(candidate_id = '', model, candidate_id) AS candidate,
        max(step_declared) AS step_declared, count() AS called,
        sum(cost_nano_usd) AS cost, sum(saving_nano_usd) AS saving,
        sum(retry) AS retries, sum(rejection) AS rejections, sum(cache_miss) AS cache_misses,
        countIf(comparable) AS comparable_calls, sumIf(cost_nano_usd - cache_miss, comparable) AS comparable_cost
    FROM wasted_records
    WHERE step_id != ''
    GROUP BY workspace, agent, step_id, candidate
) AS by_model
LEFT JOIN cheapest_confirmed AS confirmed USING (workspace, agent, step_id)
GROUP BY workspace, agent, step_id;
