// The public RPCs, as `admin.GetWorkspace({...})`. 64-bit numbers arrive as strings.

import { session } from "./session.js";

export class RpcError extends Error {
  constructor({ message, reason, call_id }) {
    super(message);
    /** An `ErrorReason` in lower case, such as `forbidden`. */
    this.reason = reason?.toLowerCase();
    this.callId = call_id;
  }
}

const createUnavailableError = () =>
  new RpcError({
    reason: "UNAVAILABLE",
    message: "Steproute did not answer. Check that it is running, then try again.",
  });

async function postRpc(name, method, request, { key = session.key, signal } = {}) {
  const service = `steproute.${name}.v1.${name[0].toUpperCase()}${name.slice(1)}Service`;
  const headers = { authorization: `Bearer ${key}`, "content-type": "application/json" };
  const options = { method: "POST", headers, body: JSON.stringify(request), signal };
  const response = await fetch(`rpc/${service}/${method}`, options).catch((error) => {
    throw signal?.aborted ? error : createUnavailableError();
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  if (response.status === 401 && session.identity) dispatchEvent(new Event("signedout"));
  throw body?.error ? new RpcError(body.error) : createUnavailableError();
}

/** Returns a proxy with one method per RPC of the service `name`. Each request passes through `prepareRequest`. */
function createServiceClient(name, prepareRequest) {
  const bindMethod = (method) => async (request, options) =>
    (await postRpc(name, method, prepareRequest(request), options)).json();
  return new Proxy({}, { get: (_, method) => bindMethod(method) });
}

const passThrough = (request = {}) => request;
const addWorkspace = (request = {}) => ({ workspace: session.workspace, ...request });
const addWorkspaceToFilter = (request) =>
  request.filter ? { ...request, filter: addWorkspace(request.filter) } : addWorkspace(request);

export const admin = createServiceClient("admin", addWorkspace);
/** Returns an admin client for editing a `GetWorkspace` response. Writes that conflict with a later version fail. */
export const createVersionedAdmin = ({ version }) =>
  createServiceClient("admin", (request) => addWorkspace({ read_version: version, ...request }));
export const analytics = createServiceClient("analytics", addWorkspaceToFilter);
export const discovery = createServiceClient("discovery", addWorkspace);
export const policy = createServiceClient("policy", addWorkspace);
export const resolver = createServiceClient("resolver", addWorkspace);
export const router = createServiceClient("router", passThrough);
export const fetchIdentity = (key) => createServiceClient("admin", passThrough).WhoAmI({}, { key });

/** Yields the messages of `RouteStream`. Throws `RpcError` if the stream closes before its `end` event. */
export async function* streamRoute(request, signal) {
  const response = await postRpc("router", "RouteStream", request, { signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let buffer = ""; ;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    signal.throwIfAborted();
    if (done) throw createUnavailableError();
    const events = (buffer + value).split("\n\n");
    buffer = events.pop();
    for (const event of events) {
      const [, name, data] = event.match(/^(?:event: (\w+)\n)?data: (.*)$/s) ?? [];
      if (name === "end") return;
      if (name === "error") throw new RpcError(JSON.parse(data).error);
      if (data) yield JSON.parse(data);
    }
  }
}
