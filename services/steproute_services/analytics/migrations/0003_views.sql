-- The documented views. FINAL is what counts each event once.

CREATE OR REPLACE VIEW calls AS
SELECT
    * EXCEPT (graded_tier, suggested_thinking, suggested_capabilities, troubled, priced, call_hash, run_hash, step_hash)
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

-- An outcome that names a run and a step takes the id of that step's latest call.
CREATE OR REPLACE VIEW outcomes AS
SELECT
    workspace, time, outcome_id,
    if(reports.call_id != '', reports.call_id, latest.latest_call_id) AS call_id,
    run_id, step_id, json_valid, tool_executed, retried, verdict
FROM outcome_records AS reports FINAL
LEFT JOIN (
    SELECT workspace, run_id, step_id, argMax(call_id, time) AS latest_call_id
    FROM call_records
    WHERE run_hash IN (SELECT cityHash64(workspace, run_id) FROM outcome_records WHERE call_id = '')
    GROUP BY workspace, run_id, step_id
) AS latest USING (workspace, run_id, step_id);

CREATE OR REPLACE VIEW attempts AS
SELECT
    workspace, time, call_id, agent, run_id, step_id, attempt,
    each.model AS model, each.provider AS provider, each.error AS error, each.error_message AS error_message,
    each.http_status AS http_status, each.duration_ms AS duration_ms, each.first_token_ms AS first_token_ms,
    each.skipped AS skipped
FROM call_records FINAL
ARRAY JOIN attempts AS each, arrayEnumerate(attempts) AS attempt;

CREATE OR REPLACE VIEW explorations AS
SELECT *, toDecimal128(cost_nano_usd, 9) / 1000000000 AS cost_usd FROM exploration_records FINAL;

CREATE OR REPLACE VIEW findings AS SELECT * FROM finding_records FINAL;

CREATE OR REPLACE VIEW dead_letters AS
SELECT time, problem, payload_base64 FROM dead_letter_records FINAL;

CREATE OR REPLACE VIEW runs AS
SELECT
    workspace,
    run_id,
    argMin(records.agent, time) AS agent,
    max(run_declared) AS declared,
    argMax(records.cohort, time) AS cohort,
    min(time) AS start_time,
    dateDiff('millisecond', start_time, max(addMilliseconds(time, records.duration_ms))) AS duration_ms,
    count() AS calls,
    length(groupUniqArray(step_id)) AS steps,
    countIf(status NOT IN ('answered', 'cached')) AS errors,
    arraySort(groupUniqArrayIf(model, model != '')) AS models,
    sum(records.cost_nano_usd) AS cost_nano_usd,
    sum(records.saving_nano_usd) AS saving_nano_usd,
    toDecimal128(cost_nano_usd, 9) / 1000000000 AS cost_usd,
    toDecimal128(saving_nano_usd, 9) / 1000000000 AS saving_usd
FROM call_records AS records FINAL
WHERE run_id != ''
GROUP BY workspace, run_id;

CREATE OR REPLACE VIEW daily_spend AS
SELECT
    workspace, day, agent, model,
    sum(called) AS calls,
    toDecimal128(sum(cost), 9) / 1000000000 AS cost_usd,
    toDecimal128(sum(overhead), 9) / 1000000000 AS overhead_usd,
    toDecimal128(sum(exploration), 9) / 1000000000 AS exploration_cost_usd,
    toDecimal128(sum(saving), 9) / 1000000000 AS saving_usd,
    saving_usd - overhead_usd - exploration_cost_usd AS net_saving_usd
FROM (
    SELECT
        workspace, toDate(time) AS day, agent, model, count() AS called,
        sum(cost_nano_usd) AS cost, sum(overhead_nano_usd) AS overhead, 0 AS exploration, sum(saving_nano_usd) AS saving
    FROM call_records FINAL
    GROUP BY workspace, day, agent, model
    UNION ALL
    SELECT workspace, toDate(time), agent, model, 0, 0, 0, cost_nano_usd, 0
    FROM exploration_records FINAL
    WHERE NOT platform
)
GROUP BY workspace, day, agent, model;
