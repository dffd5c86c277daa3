package steproute.router.v1;

import static io.grpc.MethodDescriptor.generateFullMethodName;

/**
 * <pre>
 * Routes an agent's model calls. Send the key as `authorization: Bearer &lt;key&gt;` metadata.
 * </pre>
 */
@io.grpc.stub.annotations.GrpcGenerated
public final class RouterServiceGrpc {

  private RouterServiceGrpc() {}

  public static final java.lang.String SERVICE_NAME = "steproute.router.v1.RouterService";

  // Static method descriptors that strictly reflect the proto.
  private static volatile io.grpc.MethodDescriptor<steproute.router.v1.RouteRequest,
      steproute.router.v1.RouteResponse> getRouteMethod;

  @io.grpc.stub.annotations.RpcMethod(
      fullMethodName = SERVICE_NAME + '/' + "Route",
      requestType = steproute.router.v1.RouteRequest.class,
      responseType = steproute.router.v1.RouteResponse.class,
      methodType = io.grpc.MethodDescriptor.MethodType.UNARY)
  public static io.grpc.MethodDescriptor<steproute.router.v1.RouteRequest,
      steproute.router.v1.RouteResponse> getRouteMethod() {
    io.grpc.MethodDescriptor<steproute.router.v1.RouteRequest, steproute.router.v1.RouteResponse> getRouteMethod;
    if ((getRouteMethod = RouterServiceGrpc.getRouteMethod) == null) {
      synchronized (RouterServiceGrpc.class) {
        if ((getRouteMethod = RouterServiceGrpc.getRouteMethod) == null) {
          RouterServiceGrpc.getRouteMethod = getRouteMethod =
              io.grpc.MethodDescriptor.<steproute.router.v1.RouteRequest, steproute.router.v1.RouteResponse>newBuilder()
              .setType(io.grpc.MethodDescriptor.MethodType.UNARY)
              .setFullMethodName(generateFullMethodName(SERVICE_NAME, "Route"))
              .setSampledToLocalTracing(true)
              .setRequestMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  steproute.router.v1.RouteRequest.getDefaultInstance()))
              .setResponseMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  steproute.router.v1.RouteResponse.getDefaultInstance()))
              .setSchemaDescriptor(new RouterServiceMethodDescriptorSupplier("Route"))
              .build();
        }
      }
    }
    return getRouteMethod;
  }

  private static volatile io.grpc.MethodDescriptor<steproute.router.v1.RouteStreamRequest,
      steproute.router.v1.RouteStreamResponse> getRouteStreamMethod;

  @io.grpc.stub.annotations.RpcMethod(
      fullMethodName = SERVICE_NAME + '/' + "RouteStream",
      requestType = steproute.router.v1.RouteStreamRequest.class,
      responseType = steproute.router.v1.RouteStreamResponse.class,
      methodType = io.grpc.MethodDescriptor.MethodType.SERVER_STREAMING)
  public static io.grpc.MethodDescriptor<steproute.router.v1.RouteStreamRequest,
      steproute.router.v1.RouteStreamResponse> getRouteStreamMethod() {
    io.grpc.MethodDescriptor<steproute.router.v1.RouteStreamRequest, steproute.router.v1.RouteStreamResponse> getRouteStreamMethod;
    if ((getRouteStreamMethod = RouterServiceGrpc.getRouteStreamMethod) == null) {
      synchronized (RouterServiceGrpc.class) {
        if ((getRouteStreamMethod = RouterServiceGrpc.getRouteStreamMethod) == null) {
          RouterServiceGrpc.getRouteStreamMethod = getRouteStreamMethod =
              io.grpc.MethodDescriptor.<steproute.router.v1.RouteStreamRequest, steproute.router.v1.RouteStreamResponse>newBuilder()
              .setType(io.grpc.MethodDescriptor.MethodType.SERVER_STREAMING)
              .setFullMethodName(generateFullMethodName(SERVICE_NAME, "RouteStream"))
              .setSampledToLocalTracing(true)
              .setRequestMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  steproute.router.v1.RouteStreamRequest.getDefaultInstance()))
              .setResponseMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  steproute.router.v1.RouteStreamResponse.getDefaultInstance()))
              .setSchemaDescriptor(new RouterServiceMethodDescriptorSupplier("RouteStream"))
              .build();
        }
      }
    }
    return getRouteStreamMethod;
  }

  private static volatile io.grpc.MethodDescriptor<steproute.router.v1.DecideRequest,
      steproute.router.v1.DecideResponse> getDecideMethod;

  @io.grpc.stub.annotations.RpcMethod(
      fullMethodName = SERVICE_NAME + '/' + "Decide",
      requestType = steproute.router.v1.DecideRequest.class,
      responseType = steproute.router.v1.DecideResponse.class,
      methodType = io.grpc.MethodDescriptor.MethodType.UNARY)
  public static io.grpc.MethodDescriptor<steproute.router.v1.DecideRequest,
      steproute.router.v1.DecideResponse> getDecideMethod() {
    io.grpc.MethodDescriptor<steproute.router.v1.DecideRequest, steproute.router.v1.DecideResponse> getDecideMethod;
    if ((getDecideMethod = RouterServiceGrpc.getDecideMethod) == null) {
      synchronized (RouterServiceGrpc.class) {
        if ((getDecideMethod = RouterServiceGrpc.getDecideMethod) == null) {
          RouterServiceGrpc.getDecideMethod = getDecideMethod =
              io.grpc.MethodDescriptor.<steproute.router.v1.DecideRequest, steproute.router.v1.DecideResponse>newBuilder()
              .setType(io.grpc.MethodDescriptor.MethodType.UNARY)
              .setFullMethodName(generateFullMethodName(SERVICE_NAME, "Decide"))
              .setSampledToLocalTracing(true)
              .setRequestMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  steproute.router.v1.DecideRequest.getDefaultInstance()))
              .setResponseMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  steproute.router.v1.DecideResponse.getDefaultInstance()))
              .setSchemaDescriptor(new RouterServiceMethodDescriptorSupplier("Decide"))
              .build();
        }
      }
    }
    return getDecideMethod;
  }

  private static volatile io.grpc.MethodDescriptor<steproute.router.v1.ReportOutcomeRequest,
      steproute.router.v1.ReportOutcomeResponse> getReportOutcomeMethod;

  @io.grpc.stub.annotations.RpcMethod(
      fullMethodName = SERVICE_NAME + '/' + "ReportOutcome",
      requestType = steproute.router.v1.ReportOutcomeRequest.class,
      responseType = steproute.router.v1.ReportOutcomeResponse.class,
      methodType = io.grpc.MethodDescriptor.MethodType.UNARY)
  public static io.grpc.MethodDescriptor<steproute.router.v1.ReportOutcomeRequest,
      steproute.router.v1.ReportOutcomeResponse> getReportOutcomeMethod() {
    io.grpc.MethodDescriptor<steproute.router.v1.ReportOutcomeRequest, steproute.router.v1.ReportOutcomeResponse> getReportOutcomeMethod;
    if ((getReportOutcomeMethod = RouterServiceGrpc.getReportOutcomeMethod) == null) {
      synchronized (RouterServiceGrpc.class) {
        if ((getReportOutcomeMethod = RouterServiceGrpc.getReportOutcomeMethod) == null) {
          RouterServiceGrpc.getReportOutcomeMethod = getReportOutcomeMethod =
              io.grpc.MethodDescriptor.<steproute.router.v1.ReportOutcomeRequest, steproute.router.v1.ReportOutcomeResponse>newBuilder()
              .setType(io.grpc.MethodDescriptor.MethodType.UNARY)
              .setFullMethodName(generateFullMethodName(SERVICE_NAME, "ReportOutcome"))
              .setSampledToLocalTracing(true)
              .setRequestMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  steproute.router.v1.ReportOutcomeRequest.getDefaultInstance()))
              .setResponseMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  steproute.router.v1.ReportOutcomeResponse.getDefaultInstance()))
              .setSchemaDescriptor(new RouterServiceMethodDescriptorSupplier("ReportOutcome"))
              .build();
        }
      }
    }
    return getReportOutcomeMethod;
  }

  private static volatile io.grpc.MethodDescriptor<steproute.router.v1.OptimizeRequest,
      steproute.router.v1.OptimizeResponse> getOptimizeMethod;

  @io.grpc.stub.annotations.RpcMethod(
      fullMethodName = SERVICE_NAME + '/' + "Optimize",
      requestType = steproute.router.v1.OptimizeRequest.class,
      responseType = steproute.router.v1.OptimizeResponse.class,
      methodType = io.grpc.MethodDescriptor.MethodType.UNARY)
  public static io.grpc.MethodDescriptor<steproute.router.v1.OptimizeRequest,
      steproute.router.v1.OptimizeResponse> getOptimizeMethod() {
    io.grpc.MethodDescriptor<steproute.router.v1.OptimizeRequest, steproute.router.v1.OptimizeResponse> getOptimizeMethod;
    if ((getOptimizeMethod = RouterServiceGrpc.getOptimizeMethod) == null) {
      synchronized (RouterServiceGrpc.class) {
        if ((getOptimizeMethod = RouterServiceGrpc.getOptimizeMethod) == null) {
          RouterServiceGrpc.getOptimizeMethod = getOptimizeMethod =
              io.grpc.MethodDescriptor.<steproute.router.v1.OptimizeRequest, steproute.router.v1.OptimizeResponse>newBuilder()
              .setType(io.grpc.MethodDescriptor.MethodType.UNARY)
              .setFullMethodName(generateFullMethodName(SERVICE_NAME, "Optimize"))
              .setSampledToLocalTracing(true)
              .setRequestMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  steproute.router.v1.OptimizeRequest.getDefaultInstance()))
              .setResponseMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  steproute.router.v1.OptimizeResponse.getDefaultInstance()))
              .setSchemaDescriptor(new RouterServiceMethodDescriptorSupplier("Optimize"))
              .build();
        }
      }
    }
    return getOptimizeMethod;
  }

  /**
   * Creates a new async stub that supports all call types for the service
   */
  public static RouterServiceStub newStub(io.grpc.Channel channel) {
    io.grpc.stub.AbstractStub.StubFactory<RouterServiceStub> factory =
      new io.grpc.stub.AbstractStub.StubFactory<RouterServiceStub>() {
        @java.lang.Override
        public RouterServiceStub newStub(io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
          return new RouterServiceStub(channel, callOptions);
        }
      };
    return RouterServiceStub.newStub(factory, channel);
  }

  /**
   * Creates a new blocking-style stub that supports all types of calls on the service
   */
  public static RouterServiceBlockingV2Stub newBlockingV2Stub(
      io.grpc.Channel channel) {
    io.grpc.stub.AbstractStub.StubFactory<RouterServiceBlockingV2Stub> factory =
      new io.grpc.stub.AbstractStub.StubFactory<RouterServiceBlockingV2Stub>() {
        @java.lang.Override
        public RouterServiceBlockingV2Stub newStub(io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
          return new RouterServiceBlockingV2Stub(channel, callOptions);
        }
      };
    return RouterServiceBlockingV2Stub.newStub(factory, channel);
  }

  /**
   * Creates a new blocking-style stub that supports unary and streaming output calls on the service
   */
  public static RouterServiceBlockingStub newBlockingStub(
      io.grpc.Channel channel) {
    io.grpc.stub.AbstractStub.StubFactory<RouterServiceBlockingStub> factory =
      new io.grpc.stub.AbstractStub.StubFactory<RouterServiceBlockingStub>() {
        @java.lang.Override
        public RouterServiceBlockingStub newStub(io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
          return new RouterServiceBlockingStub(channel, callOptions);
        }
      };
    return RouterServiceBlockingStub.newStub(factory, channel);
  }

  /**
   * Creates a new ListenableFuture-style stub that supports unary calls on the service
   */
  public static RouterServiceFutureStub newFutureStub(
      io.grpc.Channel channel) {
    io.grpc.stub.AbstractStub.StubFactory<RouterServiceFutureStub> factory =
      new io.grpc.stub.AbstractStub.StubFactory<RouterServiceFutureStub>() {
        @java.lang.Override
        public RouterServiceFutureStub newStub(io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
          return new RouterServiceFutureStub(channel, callOptions);
        }
      };
    return RouterServiceFutureStub.newStub(factory, channel);
  }

  /**
   * <pre>
   * Routes an agent's model calls. Send the key as `authorization: Bearer &lt;key&gt;` metadata.
   * </pre>
   */
  public interface AsyncService {

    /**
     * <pre>
     * Selects a model, calls it, and returns the completion with its routing.
     * </pre>
     */
    default void route(steproute.router.v1.RouteRequest request,
        io.grpc.stub.StreamObserver<steproute.router.v1.RouteResponse> responseObserver) {
      io.grpc.stub.ServerCalls.asyncUnimplementedUnaryCall(getRouteMethod(), responseObserver);
    }

    /**
     * <pre>
     * As `Route`, streamed. A failure after the first content is an error status, never a clean end.
     * </pre>
     */
    default void routeStream(steproute.router.v1.RouteStreamRequest request,
        io.grpc.stub.StreamObserver<steproute.router.v1.RouteStreamResponse> responseObserver) {
      io.grpc.stub.ServerCalls.asyncUnimplementedUnaryCall(getRouteStreamMethod(), responseObserver);
    }

    /**
     * <pre>
     * Returns the decision and its fallback chain. It calls no model, and leaves no record.
     * </pre>
     */
    default void decide(steproute.router.v1.DecideRequest request,
        io.grpc.stub.StreamObserver<steproute.router.v1.DecideResponse> responseObserver) {
      io.grpc.stub.ServerCalls.asyncUnimplementedUnaryCall(getDecideMethod(), responseObserver);
    }

    /**
     * <pre>
     * Reports the outcomes of one or more calls. Safe to retry.
     * </pre>
     */
    default void reportOutcome(steproute.router.v1.ReportOutcomeRequest request,
        io.grpc.stub.StreamObserver<steproute.router.v1.ReportOutcomeResponse> responseObserver) {
      io.grpc.stub.ServerCalls.asyncUnimplementedUnaryCall(getReportOutcomeMethod(), responseObserver);
    }

    /**
     * <pre>
     * Returns a shorter prompt with the same meaning. It is deterministic, and calls no model.
     * </pre>
     */
    default void optimize(steproute.router.v1.OptimizeRequest request,
        io.grpc.stub.StreamObserver<steproute.router.v1.OptimizeResponse> responseObserver) {
      io.grpc.stub.ServerCalls.asyncUnimplementedUnaryCall(getOptimizeMethod(), responseObserver);
    }
  }

  /**
   * Base class for the server implementation of the service RouterService.
   * <pre>
   * Routes an agent's model calls. Send the key as `authorization: Bearer &lt;key&gt;` metadata.
   * </pre>
   */
  public static abstract class RouterServiceImplBase
      implements io.grpc.BindableService, AsyncService {

    @java.lang.Override public final io.grpc.ServerServiceDefinition bindService() {
      return RouterServiceGrpc.bindService(this);
    }
  }

  /**
   * A stub to allow clients to do asynchronous rpc calls to service RouterService.
   * <pre>
   * Routes an agent's model calls. Send the key as `authorization: Bearer &lt;key&gt;` metadata.
   * </pre>
   */
  public static final class RouterServiceStub
      extends io.grpc.stub.AbstractAsyncStub<RouterServiceStub> {
    private RouterServiceStub(
        io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
      super(channel, callOptions);
    }

    @java.lang.Override
    protected RouterServiceStub build(
        io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
      return new RouterServiceStub(channel, callOptions);
    }

    /**
     * <pre>
     * Selects a model, calls it, and returns the completion with its routing.
     * </pre>
     */
    public void route(steproute.router.v1.RouteRequest request,
        io.grpc.stub.StreamObserver<steproute.router.v1.RouteResponse> responseObserver) {
      io.grpc.stub.ClientCalls.asyncUnaryCall(
          getChannel().newCall(getRouteMethod(), getCallOptions()), request, responseObserver);
    }

    /**
     * <pre>
     * As `Route`, streamed. A failure after the first content is an error status, never a clean end.
     * </pre>
     */
    public void routeStream(steproute.router.v1.RouteStreamRequest request,
        io.grpc.stub.StreamObserver<steproute.router.v1.RouteStreamResponse> responseObserver) {
      io.grpc.stub.ClientCalls.asyncServerStreamingCall(
          getChannel().newCall(getRouteStreamMethod(), getCallOptions()), request, responseObserver);
    }

    /**
     * <pre>
     * Returns the decision and its fallback chain. It calls no model, and leaves no record.
     * </pre>
     */
    public void decide(steproute.router.v1.DecideRequest request,
        io.grpc.stub.StreamObserver<steproute.router.v1.DecideResponse> responseObserver) {
      io.grpc.stub.ClientCalls.asyncUnaryCall(
          getChannel().newCall(getDecideMethod(), getCallOptions()), request, responseObserver);
    }

    /**
     * <pre>
     * Reports the outcomes of one or more calls. Safe to retry.
     * </pre>
     */
    public void reportOutcome(steproute.router.v1.ReportOutcomeRequest request,
        io.grpc.stub.StreamObserver<steproute.router.v1.ReportOutcomeResponse> responseObserver) {
      io.grpc.stub.ClientCalls.asyncUnaryCall(
          getChannel().newCall(getReportOutcomeMethod(), getCallOptions()), request, responseObserver);
    }

    /**
     * <pre>
     * Returns a shorter prompt with the same meaning. It is deterministic, and calls no model.
     * </pre>
     */
    public void optimize(steproute.router.v1.OptimizeRequest request,
        io.grpc.stub.StreamObserver<steproute.router.v1.OptimizeResponse> responseObserver) {
      io.grpc.stub.ClientCalls.asyncUnaryCall(
          getChannel().newCall(getOptimizeMethod(), getCallOptions()), request, responseObserver);
    }
  }

  /**
   * A stub to allow clients to do synchronous rpc calls to service RouterService.
   * <pre>
   * Routes an agent's model calls. Send the key as `authorization: Bearer &lt;key&gt;` metadata.
   * </pre>
   */
  public static final class RouterServiceBlockingV2Stub
      extends io.grpc.stub.AbstractBlockingStub<RouterServiceBlockingV2Stub> {
    private RouterServiceBlockingV2Stub(
        io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
      super(channel, callOptions);
    }

    @java.lang.Override
    protected RouterServiceBlockingV2Stub build(
        io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
      return new RouterServiceBlockingV2Stub(channel, callOptions);
    }

    /**
     * <pre>
     * Selects a model, calls it, and returns the completion with its routing.
     * </pre>
     */
    public steproute.router.v1.RouteResponse route(steproute.router.v1.RouteRequest request) throws io.grpc.StatusException {
      return io.grpc.stub.ClientCalls.blockingV2UnaryCall(
          getChannel(), getRouteMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * As `Route`, streamed. A failure after the first content is an error status, never a clean end.
     * </pre>
     */
    @io.grpc.ExperimentalApi("https://github.com/grpc/grpc-java/issues/10918")
    public io.grpc.stub.BlockingClientCall<?, steproute.router.v1.RouteStreamResponse>
        routeStream(steproute.router.v1.RouteStreamRequest request) {
      return io.grpc.stub.ClientCalls.blockingV2ServerStreamingCall(
          getChannel(), getRouteStreamMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Returns the decision and its fallback chain. It calls no model, and leaves no record.
     * </pre>
     */
    public steproute.router.v1.DecideResponse decide(steproute.router.v1.DecideRequest request) throws io.grpc.StatusException {
      return io.grpc.stub.ClientCalls.blockingV2UnaryCall(
          getChannel(), getDecideMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Reports the outcomes of one or more calls. Safe to retry.
     * </pre>
     */
    public steproute.router.v1.ReportOutcomeResponse reportOutcome(steproute.router.v1.ReportOutcomeRequest request) throws io.grpc.StatusException {
      return io.grpc.stub.ClientCalls.blockingV2UnaryCall(
          getChannel(), getReportOutcomeMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Returns a shorter prompt with the same meaning. It is deterministic, and calls no model.
     * </pre>
     */
    public steproute.router.v1.OptimizeResponse optimize(steproute.router.v1.OptimizeRequest request) throws io.grpc.StatusException {
      return io.grpc.stub.ClientCalls.blockingV2UnaryCall(
          getChannel(), getOptimizeMethod(), getCallOptions(), request);
    }
  }

  /**
   * A stub to allow clients to do limited synchronous rpc calls to service RouterService.
   * <pre>
   * Routes an agent's model calls. Send the key as `authorization: Bearer &lt;key&gt;` metadata.
   * </pre>
   */
  public static final class RouterServiceBlockingStub
      extends io.grpc.stub.AbstractBlockingStub<RouterServiceBlockingStub> {
    private RouterServiceBlockingStub(
        io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
      super(channel, callOptions);
    }

    @java.lang.Override
    protected RouterServiceBlockingStub build(
        io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
      return new RouterServiceBlockingStub(channel, callOptions);
    }

    /**
     * <pre>
     * Selects a model, calls it, and returns the completion with its routing.
     * </pre>
     */
    public steproute.router.v1.RouteResponse route(steproute.router.v1.RouteRequest request) {
      return io.grpc.stub.ClientCalls.blockingUnaryCall(
          getChannel(), getRouteMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * As `Route`, streamed. A failure after the first content is an error status, never a clean end.
     * </pre>
     */
    public java.util.Iterator<steproute.router.v1.RouteStreamResponse> routeStream(
        steproute.router.v1.RouteStreamRequest request) {
      return io.grpc.stub.ClientCalls.blockingServerStreamingCall(
          getChannel(), getRouteStreamMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Returns the decision and its fallback chain. It calls no model, and leaves no record.
     * </pre>
     */
    public steproute.router.v1.DecideResponse decide(steproute.router.v1.DecideRequest request) {
      return io.grpc.stub.ClientCalls.blockingUnaryCall(
          getChannel(), getDecideMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Reports the outcomes of one or more calls. Safe to retry.
     * </pre>
     */
    public steproute.router.v1.ReportOutcomeResponse reportOutcome(steproute.router.v1.ReportOutcomeRequest request) {
      return io.grpc.stub.ClientCalls.blockingUnaryCall(
          getChannel(), getReportOutcomeMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Returns a shorter prompt with the same meaning. It is deterministic, and calls no model.
     * </pre>
     */
    public steproute.router.v1.OptimizeResponse optimize(steproute.router.v1.OptimizeRequest request) {
      return io.grpc.stub.ClientCalls.blockingUnaryCall(
          getChannel(), getOptimizeMethod(), getCallOptions(), request);
    }
  }

  /**
   * A stub to allow clients to do ListenableFuture-style rpc calls to service RouterService.
   * <pre>
   * Routes an agent's model calls. Send the key as `authorization: Bearer &lt;key&gt;` metadata.
   * </pre>
   */
  public static final class RouterServiceFutureStub
      extends io.grpc.stub.AbstractFutureStub<RouterServiceFutureStub> {
    private RouterServiceFutureStub(
        io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
      super(channel, callOptions);
    }

    @java.lang.Override
    protected RouterServiceFutureStub build(
        io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
      return new RouterServiceFutureStub(channel, callOptions);
    }

    /**
     * <pre>
     * Selects a model, calls it, and returns the completion with its routing.
     * </pre>
     */
    public com.google.common.util.concurrent.ListenableFuture<steproute.router.v1.RouteResponse> route(
        steproute.router.v1.RouteRequest request) {
      return io.grpc.stub.ClientCalls.futureUnaryCall(
          getChannel().newCall(getRouteMethod(), getCallOptions()), request);
    }

    /**
     * <pre>
     * Returns the decision and its fallback chain. It calls no model, and leaves no record.
     * </pre>
     */
    public com.google.common.util.concurrent.ListenableFuture<steproute.router.v1.DecideResponse> decide(
        steproute.router.v1.DecideRequest request) {
      return io.grpc.stub.ClientCalls.futureUnaryCall(
          getChannel().newCall(getDecideMethod(), getCallOptions()), request);
    }

    /**
     * <pre>
     * Reports the outcomes of one or more calls. Safe to retry.
     * </pre>
     */
    public com.google.common.util.concurrent.ListenableFuture<steproute.router.v1.ReportOutcomeResponse> reportOutcome(
        steproute.router.v1.ReportOutcomeRequest request) {
      return io.grpc.stub.ClientCalls.futureUnaryCall(
          getChannel().newCall(getReportOutcomeMethod(), getCallOptions()), request);
    }

    /**
     * <pre>
     * Returns a shorter prompt with the same meaning. It is deterministic, and calls no model.
     * </pre>
     */
    public com.google.common.util.concurrent.ListenableFuture<steproute.router.v1.OptimizeResponse> optimize(
        steproute.router.v1.OptimizeRequest request) {
      return io.grpc.stub.ClientCalls.futureUnaryCall(
          getChannel().newCall(getOptimizeMethod(), getCallOptions()), request);
    }
  }

  private static final int METHODID_ROUTE = 0;
  private static final int METHODID_ROUTE_STREAM = 1;
  private static final int METHODID_DECIDE = 2;
  private static final int METHODID_REPORT_OUTCOME = 3;
  private static final int METHODID_OPTIMIZE = 4;

  private static final class MethodHandlers<Req, Resp> implements
      io.grpc.stub.ServerCalls.UnaryMethod<Req, Resp>,
      io.grpc.stub.ServerCalls.ServerStreamingMethod<Req, Resp>,
      io.grpc.stub.ServerCalls.ClientStreamingMethod<Req, Resp>,
      io.grpc.stub.ServerCalls.BidiStreamingMethod<Req, Resp> {
    private final AsyncService serviceImpl;
    private final int methodId;

    MethodHandlers(AsyncService serviceImpl, int methodId) {
      this.serviceImpl = serviceImpl;
      this.methodId = methodId;
    }

    @java.lang.Override
    @java.lang.SuppressWarnings("unchecked")
    public void invoke(Req request, io.grpc.stub.StreamObserver<Resp> responseObserver) {
      switch (methodId) {
        case METHODID_ROUTE:
          serviceImpl.route((steproute.router.v1.RouteRequest) request,
              (io.grpc.stub.StreamObserver<steproute.router.v1.RouteResponse>) responseObserver);
          break;
        case METHODID_ROUTE_STREAM:
          serviceImpl.routeStream((steproute.router.v1.RouteStreamRequest) request,
              (io.grpc.stub.StreamObserver<steproute.router.v1.RouteStreamResponse>) responseObserver);
          break;
        case METHODID_DECIDE:
          serviceImpl.decide((steproute.router.v1.DecideRequest) request,
              (io.grpc.stub.StreamObserver<steproute.router.v1.DecideResponse>) responseObserver);
          break;
        case METHODID_REPORT_OUTCOME:
          serviceImpl.reportOutcome((steproute.router.v1.ReportOutcomeRequest) request,
              (io.grpc.stub.StreamObserver<steproute.router.v1.ReportOutcomeResponse>) responseObserver);
          break;
        case METHODID_OPTIMIZE:
          serviceImpl.optimize((steproute.router.v1.OptimizeRequest) request,
              (io.grpc.stub.StreamObserver<steproute.router.v1.OptimizeResponse>) responseObserver);
          break;
        default:
          throw new AssertionError();
      }
    }

    @java.lang.Override
    @java.lang.SuppressWarnings("unchecked")
    public io.grpc.stub.StreamObserver<Req> invoke(
        io.grpc.stub.StreamObserver<Resp> responseObserver) {
      switch (methodId) {
        default:
          throw new AssertionError();
      }
    }
  }

  public static final io.grpc.ServerServiceDefinition bindService(AsyncService service) {
    return io.grpc.ServerServiceDefinition.builder(getServiceDescriptor())
        .addMethod(
          getRouteMethod(),
          io.grpc.stub.ServerCalls.asyncUnaryCall(
            new MethodHandlers<
              steproute.router.v1.RouteRequest,
              steproute.router.v1.RouteResponse>(
                service, METHODID_ROUTE)))
        .addMethod(
          getRouteStreamMethod(),
          io.grpc.stub.ServerCalls.asyncServerStreamingCall(
            new MethodHandlers<
              steproute.router.v1.RouteStreamRequest,
              steproute.router.v1.RouteStreamResponse>(
                service, METHODID_ROUTE_STREAM)))
        .addMethod(
          getDecideMethod(),
          io.grpc.stub.ServerCalls.asyncUnaryCall(
            new MethodHandlers<
              steproute.router.v1.DecideRequest,
              steproute.router.v1.DecideResponse>(
                service, METHODID_DECIDE)))
        .addMethod(
          getReportOutcomeMethod(),
          io.grpc.stub.ServerCalls.asyncUnaryCall(
            new MethodHandlers<
              steproute.router.v1.ReportOutcomeRequest,
              steproute.router.v1.ReportOutcomeResponse>(
                service, METHODID_REPORT_OUTCOME)))
        .addMethod(
          getOptimizeMethod(),
          io.grpc.stub.ServerCalls.asyncUnaryCall(
            new MethodHandlers<
              steproute.router.v1.OptimizeRequest,
              steproute.router.v1.OptimizeResponse>(
                service, METHODID_OPTIMIZE)))
        .build();
  }

  private static abstract class RouterServiceBaseDescriptorSupplier
      implements io.grpc.protobuf.ProtoFileDescriptorSupplier, io.grpc.protobuf.ProtoServiceDescriptorSupplier {
    RouterServiceBaseDescriptorSupplier() {}

    @java.lang.Override
    public com.google.protobuf.Descriptors.FileDescriptor getFileDescriptor() {
      return steproute.router.v1.RouterProto.getDescriptor();
    }

    @java.lang.Override
    public com.google.protobuf.Descriptors.ServiceDescriptor getServiceDescriptor() {
      return getFileDescriptor().findServiceByName("RouterService");
    }
  }

  private static final class RouterServiceFileDescriptorSupplier
      extends RouterServiceBaseDescriptorSupplier {
    RouterServiceFileDescriptorSupplier() {}
  }

  private static final class RouterServiceMethodDescriptorSupplier
      extends RouterServiceBaseDescriptorSupplier
      implements io.grpc.protobuf.ProtoMethodDescriptorSupplier {
    private final java.lang.String methodName;

    RouterServiceMethodDescriptorSupplier(java.lang.String methodName) {
      this.methodName = methodName;
    }

    @java.lang.Override
    public com.google.protobuf.Descriptors.MethodDescriptor getMethodDescriptor() {
      return getServiceDescriptor().findMethodByName(methodName);
    }
  }

  private static volatile io.grpc.ServiceDescriptor serviceDescriptor;

  public static io.grpc.ServiceDescriptor getServiceDescriptor() {
    io.grpc.ServiceDescriptor result = serviceDescriptor;
    if (result == null) {
      synchronized (RouterServiceGrpc.class) {
        result = serviceDescriptor;
        if (result == null) {
          serviceDescriptor = result = io.grpc.ServiceDescriptor.newBuilder(SERVICE_NAME)
              .setSchemaDescriptor(new RouterServiceFileDescriptorSupplier())
              .addMethod(getRouteMethod())
              .addMethod(getRouteStreamMethod())
              .addMethod(getDecideMethod())
              .addMethod(getReportOutcomeMethod())
              .addMethod(getOptimizeMethod())
              .build();
        }
      }
    }
    return result;
  }
}
