-- `success` and `score`, outcomes of whole runs, and outcomes that match no call.

ALTER TABLE outcome_records
    ADD COLUMN IF NOT EXISTS success Nullable(Bool),
    ADD COLUMN IF NOT EXISTS score Nullable(Float64);

ALTER TABLE outcome_inbox MODIFY COLUMN outcome Tuple(
    call_id String, run_id String, step_id String,
    json_valid Nullable(Bool), tool_executed Nullable(Bool), retried Nullable(Bool), verdict Int32,
    success Nullable(Bool), score Nullable(Float64)
);

ALTER TABLE file_outcomes MODIFY QUERY
SELECT
    workspace,
    fromUnixTimestamp64Micro(time_unix_micros, 'UTC') AS time,
    id AS outcome_id,
    outcome.call_id AS call_id,
    outcome.run_id AS run_id,
    outcome.step_id AS step_id,
    outcome.json_valid AS json_valid,
    outcome.tool_executed AS tool_executed,
    outcome.retried AS retried,
    nullIf(['accepted', 'edited', 'rejected'][outcome.verdict], '') AS verdict,
    outcome.success AS success,
    outcome.score AS score
FROM outcome_inbox;

-- An outcome that names a run and a step takes the id of that step's latest call.
CREATE OR REPLACE VIEW outcomes AS
SELECT
    workspace, time, outcome_id,
    if(reports.call_id != '', reports.call_id, latest.latest_call_id) AS call_id,
    run_id, step_id, json_valid, tool_executed, retried, verdict, success, score
FROM outcome_records AS reports FINAL
LEFT JOIN (
    SELECT workspace, run_id, step_id, argMax(call_id, time) AS latest_call_id
    FROM call_records
    WHERE step_hash IN (SELECT target FROM outcome_records WHERE step_id != '')
    GROUP BY workspace, run_id, step_id
) AS latest USING (workspace, run_id, step_id);

-- The worst report of each signal. The verdicts sort from best to worst.
CREATE OR REPLACE VIEW run_outcomes AS
SELECT
    workspace, run_id,
    min(reports.success) AS success,
    min(reports.score) AS score,
    CAST(max(reports.verdict) AS Nullable(String)) AS verdict,
    toBool(ifNull(success, true) AND ifNull(score, 1) >= 0.5 AND ifNull(verdict, 'accepted') = 'accepted') AS good
FROM outcome_records AS reports
WHERE call_id = '' AND step_id = ''
GROUP BY workspace, run_id;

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
    toDecimal128(saving_nano_usd, 9) / 1000000000 AS saving_usd,
    any(reported.success) AS success,
    any(reported.score) AS score,
    any(reported.verdict) AS verdict
FROM call_records AS records FINAL
LEFT ANY JOIN run_outcomes AS reported USING (workspace, run_id)
WHERE run_id != ''
GROUP BY workspace, run_id;

-- A run's outcome grades none of its calls.
CREATE OR REPLACE VIEW faults AS
SELECT
    workspace,
    target,
    max(multiIf(
        retried, 3, NOT json_valid OR NOT tool_executed OR NOT success OR score < 0.5 OR verdict = 'rejected', 2, 1
    )) AS severity
FROM outcome_records
WHERE (call_id != '' OR step_id != '')
    AND (NOT json_valid OR NOT tool_executed OR NOT success OR score < 0.5 OR retried OR verdict != 'accepted')
GROUP BY workspace, target;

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

-- `agent` is known only if the outcome's run exists. The subqueries collect only the hashes that were reported.
CREATE OR REPLACE VIEW unmatched_outcomes AS
SELECT
    workspace, time, outcome_id, call_id, run_id, step_id, known.agent AS agent,
    multiIf(call_id != '', 'unknown_call', known.calls = 0, 'unknown_run', 'unknown_step') AS reason
FROM outcome_records AS reports FINAL
LEFT JOIN (
    SELECT workspace, run_id, argMin(records.agent, time) AS agent, count() AS calls
    FROM call_records AS records
    WHERE run_hash IN (SELECT cityHash64(workspace, run_id) FROM outcome_records WHERE call_id = '')
    GROUP BY workspace, run_id
) AS known USING (workspace, run_id)
WHERE multiIf(
    call_id != '',
    target NOT IN (SELECT call_hash FROM call_records WHERE call_hash IN (SELECT target FROM outcome_records)),
    step_id != '',
    target NOT IN (SELECT step_hash FROM call_records WHERE step_hash IN (SELECT target FROM outcome_records)),
    known.calls = 0
);
