// The Vercel AI SDK: a `functionId` is a step, and a generation that a tool starts is a child of the tool's step.

import { AsyncLocalStorage } from "node:async_hooks";

import { type OutputInterface, registerTelemetry, type Telemetry } from "ai";
import { StepMode } from "steproute-api/common/v1/annotations_pb";
import { StepClass } from "steproute-api/common/v1/labels_pb";

import { current, type Position, run, runInScope, step } from "./scopes.js";

const REPORT_TIMEOUT_MS = 5000;
const MAX_ID_CHARACTERS = 256;
const TEXT_OPERATIONS = ["ai.generateText", "ai.streamText"];

type Signals = { json_valid?: boolean; tool_executed?: boolean };

/** One `generateText` or `streamText`, with all of its model calls. */
interface Generation {
  readonly position: Position;
  readonly output?: OutputInterface;
  /** Reports on the latest call. Unset unless Steproute answered it. */
  report?: (signals: Signals) => void;
}

const generations = new Map<string, Generation>();
const activeGeneration = new AsyncLocalStorage<Generation>();
let isRegistered = false;

/** The lifecycle callbacks that `instrument` registers. Add it to a call that sets its own `telemetry.integrations`. */
export const integration: Telemetry = {
  onStart(event) {
    if (!TEXT_OPERATIONS.includes(event.operationId)) return;
    const { output } = event as { output?: OutputInterface };
    generations.set(event.callId, { position: enterStep(event.functionId?.slice(0, MAX_ID_CHARACTERS)), output });
  },

  executeLanguageModelCall({ callId, execute }) {
    const generation = generations.get(callId);
    if (!generation) return execute();
    generation.report = undefined;
    return runInScope(generation.position, () => activeGeneration.run(generation, execute));
  },

  executeTool({ callId, execute }) {
    const generation = generations.get(callId);
    return generation ? runInScope(generation.position, execute) : execute();
  },

  onStepEnd({ callId, content }) {
    const results = content.filter((part) => part.type === "tool-result" || part.type === "tool-error");
    if (results.length)
      generations.get(callId)?.report?.({ tool_executed: results.every(({ type }) => type === "tool-result") });
  },

  async onEnd(event) {
    const { output, report } = generations.get(event.callId) ?? {};
    generations.delete(event.callId);
    if (!report || !output || output.name === "text" || !("finalStep" in event)) return;
    const { text, response, usage, finishReason } = event.finalStep;
    if (finishReason !== "stop" || event.recordOutputs === false) return;
    // The SDK parses the output after this event, or for a stream only on demand, and publishes no result.
    const [result] = await Promise.allSettled([output.parseCompleteOutput({ text }, { response, usage, finishReason })]);
    report({ json_valid: result.status === "fulfilled" });
  },

  onAbort: ({ callId }) => void generations.delete(callId),
  onError: (event) => void generations.delete((event as { callId: string }).callId),
};

/** Registers `integration`, and returns the `fetch` option for a provider whose `baseURL` is Steproute's. */
export function instrument(baseFetch: typeof fetch = fetch): typeof fetch {
  if (!isRegistered) registerTelemetry(integration);
  isRegistered = true;
  return async (input, init) => {
    const headers = new Headers(init?.headers ?? (input instanceof Request ? input.headers : undefined));
    addScopeHeaders(headers, current());
    const response = await baseFetch(input, { ...init, headers });
    const generation = activeGeneration.getStore();
    const callId = response.headers.get("x-steproute-call-id");
    if (generation && callId && response.ok) {
      const url = (input instanceof Request ? input.url : String(input)).replace(/^(.*\/v1\/).*$/s, "$1outcomes");
      const authorization = headers.get("authorization") ?? `Bearer ${headers.get("x-api-key")}`;
      generation.report = (signals) => void postOutcome(baseFetch, url, authorization, { call_id: callId, ...signals });
    }
    return response;
  };
}

/** Returns the position of the step `name` in the current scope, starting a run if there is none. */
function enterStep(name: string | undefined): Position {
  const outer = current();
  if (name && name !== outer.step?.id) return step(name, current);
  return outer.runId ? outer : run({}, current);
}

function addScopeHeaders(headers: Headers, { runId, agent, user, step }: Position): void {
  const values = {
    "run-id": runId,
    agent,
    user,
    "step-id": step?.id,
    "step-parent": step?.parent,
    "step-kind": step?.kind && formatEnumName(StepClass[step.kind]),
    "step-mode": step?.mode && formatEnumName(StepMode[step.mode]),
    "step-min-score": step?.minScore,
    "step-reviews": step?.reviews,
    "step-compare": step?.compare?.join(","),
  };
  for (const [name, value] of Object.entries(values)) {
    if (value && !headers.has(`x-steproute-${name}`))
      headers.set(`x-steproute-${name}`, `UTF-8''${encodeURIComponent(String(value).toWellFormed())}`); // RFC 8187
  }
}

function formatEnumName(name: string): string {
  return name.toLowerCase().replaceAll("_", "-");
}

async function postOutcome(baseFetch: typeof fetch, url: string, authorization: string, outcome: object) {
  try {
    const response = await baseFetch(url, {
      method: "POST",
      headers: { authorization, "content-type": "application/json" },
      body: JSON.stringify(outcome),
      signal: AbortSignal.timeout(REPORT_TIMEOUT_MS),
    });
    const body = await response.text();
    if (!response.ok) throw new Error(`status ${response.status}: ${body}`);
  } catch (error) {
    process.emitWarning(`An outcome was dropped: ${error}`, "SteprouteWarning");
  }
}
