package steproute.client;

import com.google.protobuf.Message;
import io.grpc.ChannelCredentials;
import io.grpc.Context;
import io.grpc.Deadline;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.ManagedChannel;
import io.grpc.Metadata;
import io.grpc.StatusRuntimeException;
import io.grpc.TlsChannelCredentials;
import io.grpc.stub.MetadataUtils;
import java.time.Duration;
import java.util.Arrays;
import java.util.Iterator;
import java.util.Objects;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import java.util.function.BiFunction;
import java.util.function.Consumer;
import java.util.function.Supplier;
import steproute.common.v1.Outcome;
import steproute.common.v1.Prompt;
import steproute.common.v1.Role;
import steproute.router.v1.DecideRequest;
import steproute.router.v1.DecideResponse;
import steproute.router.v1.OptimizeRequest;
import steproute.router.v1.OptimizeResponse;
import steproute.router.v1.ReportOutcomeRequest;
import steproute.router.v1.RouteRequest;
import steproute.router.v1.RouteResponse;
import steproute.router.v1.RouteStreamRequest;
import steproute.router.v1.RouteStreamResponse;
import steproute.router.v1.RouterServiceGrpc;
import steproute.router.v1.RouterServiceGrpc.RouterServiceBlockingStub;

/**
 * Calls the router. Threads can share one. Calls block, throw {@link SteprouteException}, and are cancelled by an
 * interrupt.
 */
public final class SteprouteClient implements AutoCloseable {
  private static final int MAX_REQUEST_BYTES = 32 * 1024 * 1024;
  private static final long INITIAL_BACKOFF_MILLIS = 200;
  private static final long MAX_BACKOFF_MILLIS = 5000;

  private final ManagedChannel channel;
  private final RouterServiceBlockingStub router;
  private final Duration timeout;
  private final int maxRetries;

  private SteprouteClient(ManagedChannel channel, RouterServiceBlockingStub router, Duration timeout, int maxRetries) {
    this.channel = channel;
    this.router = router;
    this.timeout = timeout;
    this.maxRetries = maxRetries;
  }

  public static Builder builder() {
    return new Builder();
  }

  /** Builds a prompt with one user message. */
  public static Prompt userPrompt(String text) {
    var message = steproute.common.v1.Message.newBuilder().setRole(Role.ROLE_USER).setText(text);
    return Prompt.newBuilder().addMessages(message).build();
  }

  /** A client with another timeout, on the same connections. Closing either closes both. */
  public SteprouteClient withTimeout(Duration timeout) {
    return new SteprouteClient(channel, router, timeout, maxRetries);
  }

  /** Selects a model, calls it, and returns the completion with its routing details. */
  public RouteResponse route(RouteRequest request) {
    var scopedRequest = request.toBuilder().setAnnotations(Scope.mergeAnnotations(request.getAnnotations())).build();
    return callWithRetries(scopedRequest, RouterServiceBlockingStub::route);
  }

  /** Streams the response of {@link #route} to {@code consumer} on this thread. If that throws, cancels the call. */
  public void stream(RouteStreamRequest request, Consumer<RouteStreamResponse> consumer) {
    var scopedRequest = request.toBuilder().setAnnotations(Scope.mergeAnnotations(request.getAnnotations())).build();
    try (Context.CancellableContext call = Context.current().withCancellation()) {
      Iterator<RouteStreamResponse> responses =
          callWithRetries(scopedRequest, (stub, attempt) -> startStream(call, stub, attempt));
      while (translateErrors(responses::hasNext)) {
        consumer.accept(responses.next());
      }
    }
  }

  /** Returns the routing decision that {@link #route} would make, without calling a model. */
  public DecideResponse decide(DecideRequest request) {
    var scopedRequest = request.toBuilder().setAnnotations(Scope.mergeAnnotations(request.getAnnotations())).build();
    return callWithRetries(scopedRequest, RouterServiceBlockingStub::decide);
  }

  /** Returns an equivalent of the prompt with fewer tokens. */
  public OptimizeResponse optimize(Prompt prompt) {
    var request = OptimizeRequest.newBuilder().setPrompt(prompt).build();
    return callWithRetries(request, RouterServiceBlockingStub::optimize);
  }

  /**
   * Sends outcomes, and returns once they are stored durably. An outcome without a call id takes the run and
   * step that it lacks from the scope.
   */
  public void report(Outcome... outcomes) {
    var scopedOutcomes = Arrays.stream(outcomes).map(Scope::fillOutcomeScope).toList();
    var request = ReportOutcomeRequest.newBuilder().addAllOutcomes(scopedOutcomes).build();
    callWithRetries(request, RouterServiceBlockingStub::reportOutcome);
  }

  /** Closes the client. Calls in progress run to completion. */
  @Override
  public void close() {
    channel.shutdown();
  }

  /** Starts the stream and waits for its first response, after which it is never retried. */
  private static Iterator<RouteStreamResponse> startStream(
      Context call, RouterServiceBlockingStub stub, RouteStreamRequest request) {
    Context outer = call.attach();
    try {
      Iterator<RouteStreamResponse> responses = stub.routeStream(request);
      responses.hasNext();
      return responses;
    } finally {
      call.detach(outer);
    }
  }

  private <Q extends Message, R> R callWithRetries(
      Q request, BiFunction<RouterServiceBlockingStub, Q, R> method) {
    if (request.getSerializedSize() > MAX_REQUEST_BYTES) {
      throw new SteprouteException("REQUEST_TOO_LARGE", "The request is over the limit of 32 MB.", null);
    }
    Deadline clientDeadline = Deadline.after(timeout.toMillis(), TimeUnit.MILLISECONDS);
    Deadline deadline =
        clientDeadline.minimum(Objects.requireNonNullElse(Context.current().getDeadline(), clientDeadline));
    for (int retries = 0; !channel.isShutdown(); retries++) {
      try {
        return translateErrors(() -> method.apply(router.withDeadline(deadline), request));
      } catch (SteprouteException error) {
        long backoff = Math.min(INITIAL_BACKOFF_MILLIS << Math.min(retries, 10), MAX_BACKOFF_MILLIS);
        long minDelay = Math.max(error.retryAfter().toMillis(), backoff);
        long delay = minDelay + ThreadLocalRandom.current().nextLong(minDelay / 4);
        if (!error.retryable() || retries >= maxRetries || delay >= deadline.timeRemaining(TimeUnit.MILLISECONDS)) {
          throw error;
        }
        if (error.reason().equals("UNAVAILABLE")) {
          channel.resetConnectBackoff(); // gRPC would wait up to two minutes to reconnect to a restarted replica
        }
        sleep(delay);
      }
    }
    throw new SteprouteException("CANCELLED", "The client is closed.", null);
  }

  private static <R> R translateErrors(Supplier<R> call) {
    try {
      return call.get();
    } catch (StatusRuntimeException failure) {
      throw SteprouteException.fromStatus(failure);
    }
  }

  private static void sleep(long millis) {
    try {
      Thread.sleep(millis);
    } catch (InterruptedException interrupt) {
      Thread.currentThread().interrupt();
      throw new SteprouteException("CANCELLED", "The caller cancelled the call.", interrupt);
    }
  }

  /** Sets the router's address, the key and the call options. With nothing set, it reads the environment. */
  public static final class Builder {
    private String address = getEnvOrDefault("STEPROUTE_ADDRESS", "127.0.0.1:50051");
    private String key = getEnvOrDefault("STEPROUTE_KEY", "");
    private ChannelCredentials tls;
    private String serverName;
    private Duration timeout = Duration.ofMinutes(10);
    private int maxRetries = 4;

    private Builder() {}

    /** {@code HOST:PORT}, {@code tls://HOST:PORT} or any gRPC target. */
    public Builder address(String address) {
      this.address = address;
      return this;
    }

    public Builder key(String key) {
      this.key = key;
      return this;
    }

    /** Enables TLS, with credentials from {@link TlsChannelCredentials}. */
    public Builder tls(ChannelCredentials tls) {
      this.tls = tls;
      return this;
    }

    /** The name in the router's certificate, if it differs from the host in the address. */
    public Builder serverName(String serverName) {
      this.serverName = serverName;
      return this;
    }

    /** The timeout of a call including its retries, or of an entire stream. The default is 10 minutes. */
    public Builder timeout(Duration timeout) {
      this.timeout = timeout;
      return this;
    }

    /** The default is 4. */
    public Builder maxRetries(int maxRetries) {
      this.maxRetries = maxRetries;
      return this;
    }

    /** The client connects at its first call. */
    public SteprouteClient build() {
      if (key == null || !key.strip().matches("[ -~]+")) {
        throw new IllegalArgumentException("Provide a Steproute key, in printable ASCII, here or in STEPROUTE_KEY.");
      }
      if (address.matches("https?://.*")) {
        throw new IllegalArgumentException(
            "The address is the router's gRPC port, such as 127.0.0.1:50051, and not a URL.");
      }
      String target = address.replaceFirst("^tls://", "");
      ChannelCredentials defaultCredentials =
          target.equals(address) ? InsecureChannelCredentials.create() : TlsChannelCredentials.create();
      var channelBuilder = Grpc.newChannelBuilder(target, tls == null ? defaultCredentials : tls);
      if (serverName != null) {
        channelBuilder.overrideAuthority(serverName);
      }
      ManagedChannel channel =
          channelBuilder
              .defaultLoadBalancingPolicy("round_robin")
              .disableServiceConfigLookUp()
              .maxInboundMessageSize(2 * MAX_REQUEST_BYTES) // a response contains its text twice
              .keepAliveTime(30, TimeUnit.SECONDS) // detects a host that failed without closing the connection
              .build();
      var headers = new Metadata();
      headers.put(Metadata.Key.of("authorization", Metadata.ASCII_STRING_MARSHALLER), "Bearer " + key.strip());
      var router =
          RouterServiceGrpc.newBlockingStub(channel)
              .withInterceptors(MetadataUtils.newAttachHeadersInterceptor(headers));
      return new SteprouteClient(channel, router, timeout, maxRetries);
    }

    private static String getEnvOrDefault(String name, String defaultValue) {
      String value = System.getenv(name);
      return value == null || value.isEmpty() ? defaultValue : value;
    }
  }
}
