export { type CallOptions, Client, type ClientOptions, userPrompt } from "./client.js";
export { SteprouteError } from "./errors.js";
export { current, type Position, run, type RunOptions, step, type StepOptions } from "./scopes.js";

export * from "steproute-api/common/v1/annotations_pb";
export * from "steproute-api/common/v1/conversation_pb";
export * from "steproute-api/common/v1/errors_pb";
export * from "steproute-api/common/v1/labels_pb";
export * from "steproute-api/common/v1/outcome_pb";
export * from "steproute-api/common/v1/prices_pb";
export * from "steproute-api/common/v1/routing_pb";
export * from "steproute-api/router/v1/router_pb";
