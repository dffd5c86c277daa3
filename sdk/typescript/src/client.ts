import { setTimeout as sleep } from "node:timers/promises";

import {
  create,
  type DescMessage,
  type DescMethod,
  fromBinary,
  type MessageInitShape,
  type MessageShape,
  toBinary,
} from "@bufbuild/protobuf";
import * as grpc from "@grpc/grpc-js";
import { type Prompt, PromptSchema, Role } from "steproute-api/common/v1/conversation_pb";
import { OutcomeSchema } from "steproute-api/common/v1/outcome_pb";
import * as pb from "steproute-api/router/v1/router_pb";

import { convertStatus, SteprouteError } from "./errors.js";
import { current, mergeAnnotations } from "./scopes.js";

const MAX_REQUEST_BYTES = 32 * 1024 * 1024;
const INITIAL_BACKOFF_MS = 200;
const MAX_BACKOFF_MS = 5000;
const CHANNEL_OPTIONS = {
  "grpc.max_receive_message_length": 2 * MAX_REQUEST_BYTES, // a response contains its text twice
  "grpc.service_config_disable_resolution": 1,
  "grpc.service_config": JSON.stringify({ loadBalancingConfig: [{ round_robin: {} }] }),
  // Reconnect quickly: in a rolling restart, one replica must be reconnected before the next stops.
  "grpc.initial_reconnect_backoff_ms": 100,
  "grpc.max_reconnect_backoff_ms": 500,
  "grpc.dns_min_time_between_resolutions_ms": 1000,
  // Keepalive pings detect a host that failed without closing its connections.
  "grpc.keepalive_time_ms": 30_000,
};
const methods = pb.RouterService.method;

export interface ClientOptions {
  /** `HOST:PORT`, `tls://HOST:PORT` or any gRPC target. Default: STEPROUTE_ADDRESS, else 127.0.0.1:50051. */
  address?: string;
  /** Default: STEPROUTE_KEY. */
  key?: string;
  /** Enables TLS. */
  tls?: {
    /** PEM certificates to trust in place of the public authorities. */
    ca?: string | Uint8Array;
    /** The name in the router's certificate, if it differs from the host in the address. */
    name?: string;
  };
  /** The timeout of a call including its retries, or of an entire stream. Default: 10 minutes. */
  timeoutMs?: number;
  /** Default: 4. */
  maxRetries?: number;
}

export interface CallOptions {
  timeoutMs?: number;
  /** Cancels the call, which then rejects with the signal's reason. */
  signal?: AbortSignal;
}

type Init<Schema extends DescMessage> = MessageInitShape<Schema>;
type Method<I extends DescMessage, O extends DescMessage> = DescMethod & { input: I; output: O };

/** Builds a prompt with one user message. */
export function userPrompt(text: string): Prompt {
  return create(PromptSchema, { messages: [{ role: Role.USER, text }] });
}

/** Calls the router, and connects at the first call. Calls reject with `SteprouteError`. */
export class Client {
  readonly #channel: grpc.Client;
  readonly #metadata = new grpc.Metadata();
  readonly #timeoutMs: number;
  readonly #maxRetries: number;
  #closed = false;

  constructor(options: ClientOptions = {}) {
    const key = (options.key || process.env.STEPROUTE_KEY || "").trim();
    if (!/^[ -~]+$/.test(key))
      throw new TypeError("Provide a Steproute key, in printable ASCII, as `key` or in STEPROUTE_KEY.");
    const address = options.address || process.env.STEPROUTE_ADDRESS || "127.0.0.1:50051";
    if (/^https?:\/\//.test(address)) {
      throw new TypeError("The address is the router's gRPC port, such as 127.0.0.1:50051, and not a URL.");
    }
    const target = address.replace(/^tls:\/\//, "");
    const ca = options.tls?.ca ? Buffer.from(options.tls.ca) : null;
    const credentials =
      options.tls || target !== address ? grpc.credentials.createSsl(ca) : grpc.credentials.createInsecure();
    const nameOverride = options.tls?.name ? { "grpc.ssl_target_name_override": options.tls.name } : {};
    this.#channel = new grpc.Client(target, credentials, { ...CHANNEL_OPTIONS, ...nameOverride });
    this.#metadata.set("authorization", `Bearer ${key}`);
    this.#timeoutMs = options.timeoutMs ?? 600_000;
    this.#maxRetries = options.maxRetries ?? 4;
  }

  /** Selects a model, calls it, and returns the completion with its routing details. */
  route(request: Init<typeof pb.RouteRequestSchema>, options?: CallOptions): Promise<pb.RouteResponse> {
    return this.#callUnary(methods.route, { ...request, annotations: mergeAnnotations(request.annotations) }, options);
  }

  /** Streams the response of `route`, in the caller's scope. Leaving the loop cancels the call. */
  stream(
    request: Init<typeof pb.RouteStreamRequestSchema>,
    options?: CallOptions,
  ): AsyncGenerator<pb.RouteStreamResponse, void> {
    return this.#streamWithRetries(
      methods.routeStream,
      { ...request, annotations: mergeAnnotations(request.annotations) },
      options,
    );
  }

  /** Returns the routing decision that `route` would make, without calling a model. */
  decide(request: Init<typeof pb.DecideRequestSchema>, options?: CallOptions): Promise<pb.DecideResponse> {
    return this.#callUnary(methods.decide, { ...request, annotations: mergeAnnotations(request.annotations) }, options);
  }

  /** Returns an equivalent of the prompt with fewer tokens. */
  optimize(prompt: Init<typeof PromptSchema>, options?: CallOptions): Promise<pb.OptimizeResponse> {
    return this.#callUnary(methods.optimize, { prompt }, options);
  }

  /** Sends outcomes. One that names no call or run is about the current step, or outside a step, the current run. */
  async report(
    outcomeOrList: Init<typeof OutcomeSchema> | Init<typeof OutcomeSchema>[],
    options?: CallOptions,
  ): Promise<void> {
    const { runId = "", step } = current();
    const outcomes = [outcomeOrList].flat().map((init) => {
      const outcome = create(OutcomeSchema, init);
      return outcome.callId || outcome.runId
        ? outcome
        : { ...outcome, runId, stepId: outcome.stepId || (step?.id ?? "") };
    });
    await this.#callUnary(methods.reportOutcome, { outcomes }, options);
  }

  /** Closes the client. Calls in progress run to completion. */
  close(): void {
    this.#closed = true;
    this.#channel.close();
  }

  async #callUnary<I extends DescMessage, O extends DescMessage>(
    method: Method<I, O>,
    request: Init<I>,
    options?: CallOptions,
  ) {
    let response: MessageShape<O> | undefined;
    for await (response of this.#streamWithRetries(method, request, options));
    if (!response) throw new SteprouteError("INTERNAL", "The call ended without a response.");
    return response;
  }

  /** On the wire, a unary call is a stream of one response. */
  async *#streamWithRetries<I extends DescMessage, O extends DescMessage>(
    method: Method<I, O>,
    request: Init<I>,
    { timeoutMs = this.#timeoutMs, signal }: CallOptions = {},
  ): AsyncGenerator<MessageShape<O>, void> {
    const payload = Buffer.from(toBinary(method.input, create(method.input, request)));
    if (payload.length > MAX_REQUEST_BYTES)
      throw new SteprouteError("REQUEST_TOO_LARGE", "The request is over the limit of 32 MB.");
    const deadline = Date.now() + timeoutMs;
    for (let retries = 0; ; retries++) {
      let delivered = false;
      try {
        for await (const response of this.#streamOnce(method, payload, deadline, signal)) {
          delivered = true;
          yield fromBinary<O>(method.output, response);
        }
        return;
      } catch (error) {
        if (!(error instanceof SteprouteError) || !error.retryable || delivered || retries >= this.#maxRetries)
          throw error;
        const backoff = Math.min(INITIAL_BACKOFF_MS * 2 ** retries, MAX_BACKOFF_MS);
        const delayMs = Math.max(error.retryAfterMs, backoff) * (1 + Math.random() / 4);
        if (Date.now() + delayMs >= deadline) throw error;
        await sleep(delayMs, undefined, { signal }).catch(() => signal?.throwIfAborted());
      }
    }
  }

  async *#streamOnce(
    method: DescMethod,
    payload: Buffer,
    deadline: number,
    signal?: AbortSignal,
  ): AsyncGenerator<Buffer, void> {
    signal?.throwIfAborted();
    if (this.#closed) throw new SteprouteError("CANCELLED", "The client is closed.");
    const path = `/${method.parent.typeName}/${method.name}`;
    const identity = (bytes: Buffer) => bytes;
    const call = this.#channel.makeServerStreamRequest(path, identity, identity, payload, this.#metadata, { deadline });
    const cancel = () => call.cancel();
    signal?.addEventListener("abort", cancel);
    // A stream's own iterator would drop the responses that it has buffered when an error follows them.
    let finalStatus: grpc.StatusObject | undefined;
    let notifyReader = () => {};
    call.on("error", () => {}).on("readable", () => notifyReader());
    call.on("status", (status) => ((finalStatus = status), notifyReader()));
    try {
      for (;;) {
        signal?.throwIfAborted();
        const response: Buffer | null = call.read();
        if (response) yield response;
        else if (finalStatus) break;
        else await new Promise<void>((resolve) => (notifyReader = resolve));
      }
      if (finalStatus.code !== grpc.status.OK) throw convertStatus(finalStatus);
    } finally {
      signal?.removeEventListener("abort", cancel);
      if (!finalStatus) cancel();
    }
  }
}
