// Display labels and choices that the protos do not define.

import {
  CALL_STATUSES,
  CLASSIFIER_SOURCES,
  COHORTS,
  STEP_CLASSES,
  TASK_TYPES,
  THINKING,
  THINKING_SOURCES,
  TIERS,
} from "./enums.js";

export const BUILT_IN_ALIASES = ["cheap-fast", "balanced", "heavy-reasoning"];

export const CAPABILITY_DESCRIPTIONS = {
  vision: "Reads images. Required whenever a request holds one.",
  json_mode: "Answers in valid JSON on request. Required by a JSON response format.",
  tools: "Calls functions. Required when a request offers tools.",
  streaming: "Streams its completion. Required when the caller requests a stream.",
};

/** The dimensions that reports can be filtered by, with `choices` where the values are fixed. */
export const DIMENSIONS = {
  status: { label: "Result", choices: CALL_STATUSES.filter((status) => status !== "started") },
  task_type: { label: "Task type", choices: TASK_TYPES },
  step_class: { label: "Step class", choices: STEP_CLASSES },
  thinking_source: { label: "Thinking source", choices: THINKING_SOURCES },
  thinking: { label: "Thinking", choices: THINKING },
  tier: { label: "Tier", choices: TIERS },
  classifier: { label: "Classifier", choices: CLASSIFIER_SOURCES },
  cohort: { label: "Cohort", choices: COHORTS },
  door: { label: "Endpoint", choices: ["grpc", "chat", "messages", "responses", "embeddings"] },
  team: { label: "Team" },
  user: { label: "User" },
  agent: { label: "Agent" },
  model: { label: "Model" },
  provider: { label: "Provider" },
  key: { label: "Key" },
  prompt_size: { label: "Prompt size" },
  step_id: { label: "Step" },
  run_id: { label: "Run" },
  error: { label: "Error" },
};

export const TOKEN_CLASSES = {
  uncached_input: "Input",
  cache_read: "Cache read",
  cache_write: "Cache write",
  answer: "Answer",
  reasoning: "Reasoning",
};
