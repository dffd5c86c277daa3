// Generated from protos/ by `make generate` (gen/console_enums.py). Do not edit.

export const BUDGET_SCOPES = ["workspace", "team", "key", "agent", "run"];
export const CALL_STATUSES = ["started", "answered", "cached", "blocked", "failed", "abandoned"];
export const CAPABILITIES = ["vision", "json_mode", "tools", "streaming"];
export const CLASSIFIER_SOURCES = ["cache", "llm", "heuristic"];
export const COHORTS = ["routed", "holdout"];
export const FOCUSES = ["cost", "balanced", "quality"];
export const ROLES = ["caller", "workspace_admin", "operator"];
export const STEP_CLASSES = ["planner", "coder", "critic", "tool-arg-formatter", "summariser", "extractor"];
export const STRATEGIES = ["balanced", "cost", "latency", "quality"];
export const TASK_TYPES = ["summarization", "extraction", "classification", "code", "translation", "reasoning", "chat", "generation", "other"];
export const THINKING = ["none", "low", "medium", "high"];
export const THINKING_SOURCES = ["client", "default", "auto"];
export const TIERS = ["simple", "medium", "complex"];

export const HYPHENATED_ENUMS = ["PROVIDER_KIND", "STEP_CLASS"];
