import static steproute.client.SteprouteClient.userPrompt;

import io.grpc.TlsChannelCredentials;
import io.opentelemetry.api.trace.*;
import java.io.File;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.*;
import steproute.client.*;
import steproute.common.v1.*;
import steproute.router.v1.*;

/** The shared scenario in Java. test_languages.py describes it. */
public class Scenario {
  static SteprouteClient client;

  public static void main(String[] arguments) throws Exception {
    var builder = SteprouteClient.builder();
    if (System.getenv("CA") != null) {
      builder.tls(TlsChannelCredentials.newBuilder().trustManager(new File(System.getenv("CA"))).build());
      builder.serverName("steproute");
    }
    client = builder.build();
    if (arguments[0].equals("loop")) {
      while (!new File(arguments[2]).exists()) {
        List.of("unary", "stream").forEach(mode -> sendCall(mode, arguments[1], mode, 10, 30_000));
      }
    } else {
      var span = SpanContext.create(System.getenv("TRACE"), "1".repeat(16), TraceFlags.getDefault(), TraceState.getDefault());
      try (var traced = Span.wrap(span).makeCurrent();
          var run = Scope.run("", System.getenv("AGENT"), "José");
          var plan = Scope.step(Step.newBuilder().setId("plan").setKind(StepClass.STEP_CLASS_PLANNER).build())) {
        runScenario(plan, List.of(arguments).subList(1, arguments.length));
      }
    }
    client.close();
  }

  static void runScenario(Scope plan, List<String> cases) throws Exception {
    var hello = RouteRequest.newBuilder().setPrompt(userPrompt("Say hello."));
    var response = client.route(hello.build());
    String callId = response.getRouting().getCallId();
    System.out.println("plan|" + response.getText().length() + "|||" + callId);
    client.report(Outcome.newBuilder().setCallId(callId).setVerdict(Verdict.VERDICT_ACCEPTED).build());
    client.report(Outcome.newBuilder().setRunId(System.getenv("TRACE")).setVerdict(Verdict.VERDICT_EDITED).build());
    try (var write = Scope.step("write")) {
      sendCall("write", "auto", "stream", 10, 30_000);
      client.report(Outcome.newBuilder().setJsonValid(false).build());
    }

    ExecutorService pool = Executors.newCachedThreadPool();
    var annotated = hello.setAnnotations(Annotations.newBuilder().setStep(Step.newBuilder().setId("own"))).build();
    // This stage is submitted by a timer's thread, which is in no scope.
    new CompletableFuture<RouteRequest>()
        .completeOnTimeout(annotated, 50, TimeUnit.MILLISECONDS)
        .thenApplyAsync(client::route, plan.executor(pool))
        .get();

    ExecutorService propagating = Scope.propagating(pool);
    List<Future<?>> children = new ArrayList<>();
    cases.forEach(testCase -> children.add(propagating.submit(() -> runChildStep(testCase.split(",")))));
    for (var child : children) {
      child.get();
    }
    propagating.shutdown();
  }

  static void runChildStep(String[] fields) {
    try (var step = Scope.step(fields[0])) {
      sendCall(fields[0], fields[1], fields[2], Integer.parseInt(fields[3]), Integer.parseInt(fields[4]));
    }
  }

  static void sendCall(String name, String model, String mode, int size, int timeoutMs) {
    var timedClient = client.withTimeout(Duration.ofMillis(timeoutMs));
    var prompt = userPrompt("x".repeat(size));
    var text = new StringBuilder();
    String errorColumns = "||";
    try {
      if (mode.equals("unary")) {
        text.append(timedClient.route(RouteRequest.newBuilder().setModel(model).setPrompt(prompt).build()).getText());
      } else {
        timedClient.stream(
            RouteStreamRequest.newBuilder().setModel(model).setPrompt(prompt).build(),
            response -> {
              response.getDeltasList().forEach(delta -> text.append(delta.getPart().getText()));
              if (mode.equals("cancel")) {
                throw new CancellationException();
              }
            });
      }
    } catch (SteprouteException error) {
      errorColumns = error.reason() + "|" + error.retryable() + "|" + error.callId();
    } catch (CancellationException expected) {
      // The consumer cancelled the stream deliberately.
    }
    System.out.println(name + "|" + text.length() + "|" + errorColumns);
  }
}
