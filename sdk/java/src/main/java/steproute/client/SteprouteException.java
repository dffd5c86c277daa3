package steproute.client;

import com.google.protobuf.Any;
import com.google.protobuf.InvalidProtocolBufferException;
import com.google.rpc.ErrorInfo;
import com.google.rpc.RetryInfo;
import io.grpc.Context;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import io.grpc.protobuf.StatusProto;
import java.time.Duration;
import java.util.Map;

/** A failed call. Branch on {@link #reason()}, and never on the text. */
public final class SteprouteException extends RuntimeException {
  private static final long serialVersionUID = 1;

  // A status without Steproute's details came from gRPC itself, or from a proxy.
  private static final Map<Status.Code, String> REASON_BY_STATUS_CODE =
      Map.of(
          Status.Code.UNAVAILABLE, "UNAVAILABLE",
          Status.Code.CANCELLED, "UNAVAILABLE", // a stopping server cancels the calls that it has not started
          Status.Code.RESOURCE_EXHAUSTED, "OVERLOADED",
          Status.Code.DEADLINE_EXCEEDED, "DEADLINE_EXCEEDED");

  private final String reason;
  private final boolean retryable;
  private final String callId;
  private final Duration retryAfter;

  SteprouteException(String reason, String message, Throwable cause) {
    this(reason, message, false, "", Duration.ZERO, cause);
  }

  private SteprouteException(
      String reason, String message, boolean retryable, String callId, Duration retryAfter, Throwable cause) {
    super(reason + ": " + message, cause);
    this.reason = reason;
    this.retryable = retryable;
    this.callId = callId;
    this.retryAfter = retryAfter;
  }

  /** Such as {@code BLOCKED}. */
  public String reason() {
    return reason;
  }

  /** Whether a new call could succeed. */
  public boolean retryable() {
    return retryable;
  }

  /** Empty if the call failed before it had an id. */
  public String callId() {
    return callId;
  }

  /** The retry delay that the server requested, or zero. */
  public Duration retryAfter() {
    return retryAfter;
  }

  static SteprouteException fromStatus(StatusRuntimeException failure) {
    Status.Code code = failure.getStatus().getCode();
    if (code == Status.Code.CANCELLED && (Thread.currentThread().isInterrupted() || Context.current().isCancelled())) {
      return new SteprouteException("CANCELLED", "The caller cancelled the call.", failure);
    }
    com.google.rpc.Status status = StatusProto.fromStatusAndTrailers(failure.getStatus(), failure.getTrailers());
    ErrorInfo info = ErrorInfo.getDefaultInstance();
    Duration delay = Duration.ZERO;
    try {
      for (Any detail : status.getDetailsList()) {
        if (detail.is(ErrorInfo.class)) {
          info = detail.unpack(ErrorInfo.class);
        } else if (detail.is(RetryInfo.class)) {
          var retryDelay = detail.unpack(RetryInfo.class).getRetryDelay();
          delay = Duration.ofSeconds(retryDelay.getSeconds(), retryDelay.getNanos());
        }
      }
    } catch (InvalidProtocolBufferException parseError) {
      failure.addSuppressed(parseError);
    }
    if (!info.getDomain().equals("steproute")) {
      String reason = REASON_BY_STATUS_CODE.getOrDefault(code, "INTERNAL");
      return new SteprouteException(
          reason, status.getMessage(), REASON_BY_STATUS_CODE.containsKey(code), "", delay, failure);
    }
    boolean retryable = info.getMetadataOrDefault("retryable", "").equals("true");
    String callId = info.getMetadataOrDefault("call_id", "");
    return new SteprouteException(info.getReason(), status.getMessage(), retryable, callId, delay, failure);
  }
}
