import { AsyncLocalStorage } from "node:async_hooks";
import { randomBytes } from "node:crypto";

import { create, merge, type MessageInitShape } from "@bufbuild/protobuf";
import { isValidTraceId, trace } from "@opentelemetry/api";
import { type Annotations, AnnotationsSchema, type StepMode } from "steproute-api/common/v1/annotations_pb";
import type { StepClass } from "steproute-api/common/v1/labels_pb";

export interface RunOptions {
  /** Default: the id of the current trace, or else a new one. */
  id?: string;
  /** Default: that of the enclosing run. */
  agent?: string;
  /** Default: that of the enclosing run. */
  user?: string;
}

export interface StepOptions {
  id: string;
  kind?: StepClass;
  mode?: StepMode;
  minScore?: number;
  /** For a critic, the id of the call that it judges. */
  reviews?: string;
  /** The JSON fields on which a cascade's members must agree. Default: the whole value. */
  compare?: string[];
}

/** The run and step annotations of the current scope. */
export interface Position {
  readonly runId?: string;
  readonly agent?: string;
  readonly user?: string;
  readonly step?: Readonly<StepOptions & { parent?: string }>;
}

const storage = new AsyncLocalStorage<Position>();

export function current(): Position {
  return storage.getStore() ?? {};
}

/** Calls `body` in a scope that was captured earlier. */
export function runInScope<T>(position: Position, body: () => T): T {
  return storage.run(position, body);
}

/** Calls `body` as one job. Whatever it starts, awaited or not, is in the run too. */
export function run<T>(options: RunOptions, body: (position: Position) => T): T {
  const outer = current();
  const inner = {
    runId: options.id || newRunId(),
    agent: options.agent || outer.agent,
    user: options.user || outer.user,
  };
  return storage.run(inner, body, inner);
}

/** Calls `body` as a named call site, whose parent is the enclosing step. Outside a run, it starts one. */
export function step<T>(idOrOptions: string | StepOptions, body: (position: Position) => T): T {
  const outer = current();
  const options = typeof idOrOptions === "string" ? { id: idOrOptions } : idOrOptions;
  // A recursive step keeps its parent.
  const parent = outer.step?.id === options.id ? outer.step.parent : outer.step?.id;
  const inner = { ...outer, runId: outer.runId ?? newRunId(), step: { ...options, parent } };
  return storage.run(inner, body, inner);
}

/** Returns the scope's annotations with `overrides` applied. Another step id becomes a child of the scope's step. */
export function mergeAnnotations(overrides: MessageInitShape<typeof AnnotationsSchema> | undefined): Annotations {
  const callAnnotations = create(AnnotationsSchema, overrides);
  const { runId, agent, user, step } = current();
  const isSameRun = !callAnnotations.run?.id || callAnnotations.run.id === runId;
  const isSameStep = !callAnnotations.step?.id || callAnnotations.step.id === step?.id;
  const merged = create(AnnotationsSchema, {
    agent,
    user,
    run: { id: runId },
    step: isSameRun ? (isSameStep ? step : { parent: step?.id }) : undefined,
  });
  merge(AnnotationsSchema, merged, callAnnotations);
  return merged;
}

function newRunId(): string {
  const traceId = trace.getActiveSpan()?.spanContext().traceId;
  return traceId && isValidTraceId(traceId) ? traceId : randomBytes(16).toString("hex");
}
