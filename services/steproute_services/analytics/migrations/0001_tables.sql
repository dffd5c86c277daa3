-- Each table's sort key identifies an event, so a second delivery replaces the first. Read them through the views.

CREATE TABLE IF NOT EXISTS call_records (
    workspace LowCardinality(String),
    time DateTime64(6, 'UTC') CODEC(Delta, LZ4),
    call_id String,
    -- A call's final record replaces its start record, whichever arrives first.
    finished UInt8,
    status LowCardinality(String),
    error LowCardinality(String),
    error_message String,
    config_version UInt64,
    key LowCardinality(String),
    team LowCardinality(String),
    agent LowCardinality(String),
    user String,
    run_id String,
    run_declared Bool,
    step_id LowCardinality(String),
    step_declared Bool,
    parent_step_id LowCardinality(String),
    door LowCardinality(String),
    streamed Bool,
    optimized Bool,
    discover Bool,
    requested_model LowCardinality(String),
    resolved_as LowCardinality(String),
    cohort LowCardinality(String),
    would_be_model LowCardinality(String),
    task_type LowCardinality(String),
    complexity UInt8,
    classifier LowCardinality(String),
    step_class LowCardinality(String),
    step_class_declared Bool,
    capabilities Array(LowCardinality(String)),
    -- The `Labels` fields that only a replay needs, as numbers: tier, suggested thinking and suggested capabilities.
    graded_tier UInt8,
    suggested_thinking UInt8,
    suggested_capabilities Array(UInt8),
    estimated_input_tokens UInt32,
    prompt_size LowCardinality(String),
    tier LowCardinality(String),
    thinking LowCardinality(String),
    thinking_source LowCardinality(String),
    strategy LowCardinality(String),
    policies Array(LowCardinality(String)),
    weights Tuple(cost Float64, latency Float64, quality Float64),
    candidates Array(Tuple(
        model String, removed String, score Float64, cost_score Float64, latency_score Float64, quality_score Float64
    )),
    basis LowCardinality(String),
    reason String,
    notes Array(String),
    model LowCardinality(String),
    provider LowCardinality(String),
    upstream_model LowCardinality(String),
    platform Bool,
    attempts Array(Tuple(
        model String, provider String, error String, error_message String,
        http_status UInt32, duration_ms UInt32, first_token_ms UInt32, skipped Bool
    )),
    attempt_count UInt8,
    -- Whether any attempt failed or was skipped.
    troubled Bool,
    finish_reason LowCardinality(String),
    failed_checks Array(LowCardinality(String)),
    duration_ms UInt32,
    input_tokens UInt32,
    cache_read_tokens UInt32,
    cache_write_tokens UInt32,
    long_cache_write_tokens UInt32,
    output_tokens UInt32,
    reasoning_tokens UInt32,
    estimated Bool,
    rates Tuple(input Int64, output Int64, cache_read Int64, cache_write Int64, long_cache_write Int64),
    priced Bool,
    cost_nano_usd Int64,
    overhead_nano_usd Int64,
    cache_miss_nano_usd Int64,
    baseline LowCardinality(String),
    baseline_cost_nano_usd Int64,
    saving_nano_usd Int64,
    prompt_text String,
    answer_text String,
    -- Joining and grouping on these is several times quicker than on the ids.
    call_hash UInt64 DEFAULT cityHash64(workspace, call_id) CODEC(NONE),
    run_hash UInt64 DEFAULT cityHash64(workspace, run_id),
    step_hash UInt64 DEFAULT cityHash64(run_hash, step_id),
    INDEX by_call call_id TYPE minmax GRANULARITY 1,
    INDEX by_run run_id TYPE bloom_filter(0.001) GRANULARITY 1
)
ENGINE = ReplacingMergeTree(finished)
PARTITION BY toYYYYMM(time)
PRIMARY KEY (workspace, time)
ORDER BY (workspace, time, call_id)
SETTINGS old_parts_lifetime = 30, min_bytes_for_wide_part = 67108864;

-- An outcome that is reported again has the same id and a later time, so time is in neither key nor partition.
CREATE TABLE IF NOT EXISTS outcome_records (
    workspace LowCardinality(String),
    time DateTime64(6, 'UTC'),
    outcome_id String,
    call_id String,
    run_id String,
    step_id String,
    json_valid Nullable(Bool),
    tool_executed Nullable(Bool),
    retried Nullable(Bool),
    verdict LowCardinality(Nullable(String)),
    -- The `call_hash` or `step_hash` of the calls that it is about.
    target UInt64 DEFAULT if(
        call_id != '', cityHash64(workspace, call_id), cityHash64(cityHash64(workspace, run_id), step_id)
    )
)
ENGINE = ReplacingMergeTree(time)
ORDER BY (workspace, target, outcome_id)
SETTINGS old_parts_lifetime = 30;

CREATE TABLE IF NOT EXISTS exploration_records (
    workspace LowCardinality(String),
    time DateTime64(6, 'UTC'),
    event_id String,
    agent LowCardinality(String),
    step_id LowCardinality(String),
    call_id String,
    purpose LowCardinality(String),
    model LowCardinality(String),
    platform Bool,
    cost_nano_usd Int64
)
ENGINE = ReplacingMergeTree
PARTITION BY toYYYYMM(time)
ORDER BY (workspace, time, event_id)
SETTINGS old_parts_lifetime = 30;

CREATE TABLE IF NOT EXISTS finding_records (
    workspace LowCardinality(String),
    time DateTime64(6, 'UTC'),
    event_id String,
    agent LowCardinality(String),
    step_id LowCardinality(String),
    model LowCardinality(String),
    standing LowCardinality(String),
    mean_cost_nano_usd Int64
)
ENGINE = ReplacingMergeTree
ORDER BY (workspace, time, event_id)
SETTINGS old_parts_lifetime = 30;

CREATE TABLE IF NOT EXISTS dead_letter_records (
    time DateTime64(6, 'UTC') DEFAULT now64(6),
    problem String,
    payload_base64 String,
    digest FixedString(32) DEFAULT SHA256(payload_base64)
)
ENGINE = ReplacingMergeTree
ORDER BY digest;
