-- What was reported of each answer, and what each step wasted.

-- Any bad report stands, as it does for the quality gate, so neither order nor repetition changes a grade.
-- A target is one call, or one step of one run. The worse fault has the higher number.
CREATE OR REPLACE VIEW faults AS
SELECT
    workspace,
    target,
    max(multiIf(retried, 3, NOT json_valid OR NOT tool_executed OR verdict = 'rejected', 2, 1)) AS severity
FROM outcome_records
WHERE NOT json_valid OR NOT tool_executed OR retried OR verdict != 'accepted'
GROUP BY workspace, target;

CREATE OR REPLACE VIEW graded_records AS
SELECT
    records.*,
    call_hash IN (SELECT target FROM outcome_records WHERE call_id != '')
        OR step_hash IN (SELECT target FROM outcome_records WHERE call_id = '') AS graded,
    CAST(
        greatest(of_call.severity, of_step.severity) AS Enum8('' = 0, 'edited' = 1, 'rejected' = 2, 'retried' = 3)
    ) AS fault
FROM call_records AS records FINAL
LEFT ANY JOIN (SELECT target, severity FROM faults) AS of_call ON records.call_hash = of_call.target
LEFT ANY JOIN (SELECT target, severity FROM faults) AS of_step ON records.step_hash = of_step.target;

CREATE OR REPLACE VIEW call_outcomes AS
SELECT workspace, time, call_id, agent, run_id, step_id, model, if(fault = '', 'good', toString(fault)) AS grade
FROM graded_records
WHERE graded;

CREATE OR REPLACE VIEW cheapest_confirmed AS
SELECT workspace, agent, step_id, argMin(model, mean_cost) AS cheapest_confirmed_model, min(mean_cost) AS confirmed_cost
FROM (
    SELECT workspace, agent, step_id, model, argMax(mean_cost_nano_usd, time) AS mean_cost
    FROM finding_records
    WHERE standing != 'settled'
    GROUP BY workspace, agent, step_id, model
    HAVING argMax(standing, time) = 'confirmed'
)
GROUP BY workspace, agent, step_id;

-- No nano-dollar counts under two kinds of waste. Only a `comparable` call can have a gap.
CREATE OR REPLACE VIEW wasted_records AS
SELECT
    *,
    cost_nano_usd * (fault = 'retried' OR status IN ('failed', 'abandoned')) AS retry,
    cost_nano_usd * (fault = 'rejected' AND retry = 0) AS rejection,
    cache_miss_nano_usd * (retry + rejection = 0) AS cache_miss,
    status = 'answered' AND priced AND retry + rejection = 0 AS comparable
FROM graded_records;

-- The gap to the confirmed model is taken from each model's sums. Joining it to every call is much slower.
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
        confirmed.cheapest_confirmed_model != '' AND confirmed.cheapest_confirmed_model != model
    ), 0), 9) / 1000000000 AS model_gap_waste_usd,
    retry_waste_usd + rejection_waste_usd + cache_miss_waste_usd + model_gap_waste_usd AS waste_usd
FROM (
    SELECT
        workspace, agent, step_id, model, max(step_declared) AS step_declared, count() AS called,
        sum(cost_nano_usd) AS cost, sum(saving_nano_usd) AS saving,
        sum(retry) AS retries, sum(rejection) AS rejections, sum(cache_miss) AS cache_misses,
        countIf(comparable) AS comparable_calls, sumIf(cost_nano_usd - cache_miss, comparable) AS comparable_cost
    FROM wasted_records
    WHERE step_id != ''
    GROUP BY workspace, agent, step_id, model
) AS by_model
LEFT JOIN cheapest_confirmed AS confirmed USING (workspace, agent, step_id)
GROUP BY workspace, agent, step_id;
