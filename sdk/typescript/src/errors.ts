import { fromBinary } from "@bufbuild/protobuf";
import { BinaryReader, WireType } from "@bufbuild/protobuf/wire";
import { AnySchema, DurationSchema, durationMs } from "@bufbuild/protobuf/wkt";
import { status, type StatusObject } from "@grpc/grpc-js";

/** A failed call. */
export class SteprouteError extends Error {
  override name = "SteprouteError";

  constructor(
    /** The machine-readable code, such as `BLOCKED`. */
    readonly reason: string,
    message: string,
    /** Whether a new call could succeed. */
    readonly retryable = false,
    /** Empty if the call failed before it had an id. */
    readonly callId = "",
    /** The retry delay that the server requested, or 0. */
    readonly retryAfterMs = 0,
  ) {
    super(`${reason}: ${message}`);
  }
}

// A status without Steproute's details came from gRPC itself, or from a proxy.
const REASON_BY_STATUS_CODE: Partial<Record<status, string>> = {
  [status.UNAVAILABLE]: "UNAVAILABLE",
  [status.CANCELLED]: "UNAVAILABLE", // a stopping server cancels the calls that it has not started
  [status.RESOURCE_EXHAUSTED]: "OVERLOADED",
  [status.DEADLINE_EXCEEDED]: "DEADLINE_EXCEEDED",
};

// grpc-js does not decode `google.rpc.Status`. These are the numbers of the few fields that matter here.
const [DETAILS, REASON, DOMAIN, METADATA, KEY, VALUE, RETRY_DELAY] = [3, 1, 2, 3, 1, 2, 1];

export function convertStatus(failure: StatusObject): SteprouteError {
  const packed = failure.metadata.get("grpc-status-details-bin")[0] as Buffer | undefined;
  const details = readBytesFields(packed, DETAILS).map((bytes) => fromBinary(AnySchema, bytes));
  const findDetail = (type: string) => details.find((detail) => detail.typeUrl.endsWith(`/google.rpc.${type}`))?.value;
  const info = findDetail("ErrorInfo");
  if (readStringField(info, DOMAIN) !== "steproute") {
    const reason = REASON_BY_STATUS_CODE[failure.code];
    return new SteprouteError(reason ?? "INTERNAL", failure.details, reason !== undefined);
  }
  const metadata = new Map(
    readBytesFields(info, METADATA).map((entry) => [readStringField(entry, KEY), readStringField(entry, VALUE)]),
  );
  const [delay] = readBytesFields(findDetail("RetryInfo"), RETRY_DELAY);
  return new SteprouteError(
    readStringField(info, REASON),
    failure.details,
    metadata.get("retryable") === "true",
    metadata.get("call_id"),
    delay && durationMs(fromBinary(DurationSchema, delay)),
  );
}

function readBytesFields(message: Uint8Array | undefined, fieldNumber: number): Uint8Array[] {
  const reader = new BinaryReader(message ?? new Uint8Array());
  const values = [];
  while (reader.pos < reader.len) {
    const [number, type] = reader.tag();
    if (number === fieldNumber && type === WireType.LengthDelimited) values.push(reader.bytes());
    else reader.skip(type, number);
  }
  return values;
}

function readStringField(message: Uint8Array | undefined, fieldNumber: number): string {
  return new TextDecoder().decode(readBytesFields(message, fieldNumber)[0]);
}
