package steproute.client;

import io.opentelemetry.api.trace.Span;
import io.opentelemetry.api.trace.SpanContext;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.AbstractExecutorService;
import java.util.concurrent.Executor;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.TimeUnit;
import steproute.common.v1.Annotations;
import steproute.common.v1.Outcome;
import steproute.common.v1.Run;
import steproute.common.v1.Step;

/**
 * A run or a step, open on this thread until it is closed. Use it in try-with-resources.
 *
 * <p>Other threads get it through {@link #propagating} or {@link #executor}, and keep it after it is closed here.
 */
public final class Scope implements AutoCloseable {
  private static final ThreadLocal<Annotations> CURRENT = ThreadLocal.withInitial(Annotations::getDefaultInstance);

  private final Annotations outer = CURRENT.get();
  private final Annotations inner;

  private Scope(Annotations inner) {
    this.inner = inner;
    CURRENT.set(inner);
  }

  /** Opens a run: the calls that serve one job. Its id is the current trace id, or a new one. */
  public static Scope run(String agent) {
    return run("", agent, "");
  }

  /** An empty id is chosen as above; an empty agent or user is that of the enclosing run. */
  public static Scope run(String id, String agent, String user) {
    Annotations outer = CURRENT.get();
    return new Scope(
        Annotations.newBuilder()
            .setRun(Run.newBuilder().setId(id.isEmpty() ? newRunId() : id))
            .setAgent(agent.isEmpty() ? outer.getAgent() : agent)
            .setUser(user.isEmpty() ? outer.getUser() : user)
            .build());
  }

  /** Opens a step: a named call site, whose parent is the enclosing step. Outside a run, it starts one. */
  public static Scope step(String id) {
    return step(Step.newBuilder().setId(id).build());
  }

  /** As above, with a kind, a mode or other fields. */
  public static Scope step(Step step) {
    Annotations.Builder inner = CURRENT.get().toBuilder();
    if (!inner.hasRun()) {
      inner.setRun(Run.newBuilder().setId(newRunId()));
    }
    Step outerStep = inner.getStep();
    // A recursive step keeps its parent.
    String parent = outerStep.getId().equals(step.getId()) ? outerStep.getParent() : outerStep.getId();
    return new Scope(inner.setStep(Step.newBuilder().setParent(parent).mergeFrom(step)).build());
  }

  /** The id of this scope's run. */
  public String runId() {
    return inner.getRun().getId();
  }

  @Override
  public void close() {
    CURRENT.set(outer);
  }

  /** Runs every task in this scope, whichever thread submits it. Use it for the later stages of a future. */
  public Executor executor(Executor executor) {
    return task -> executor.execute(wrapInScope(inner, task));
  }

  /** Runs each task in the scope of the thread that submits it. Wrap a pool once, and share the result. */
  public static ExecutorService propagating(ExecutorService pool) {
    return new AbstractExecutorService() {
      @Override
      public void execute(Runnable task) {
        pool.execute(wrapInScope(CURRENT.get(), task));
      }

      @Override
      public void shutdown() {
        pool.shutdown();
      }

      @Override
      public List<Runnable> shutdownNow() {
        return pool.shutdownNow();
      }

      @Override
      public boolean isShutdown() {
        return pool.isShutdown();
      }

      @Override
      public boolean isTerminated() {
        return pool.isTerminated();
      }

      @Override
      public boolean awaitTermination(long timeout, TimeUnit unit) throws InterruptedException {
        return pool.awaitTermination(timeout, unit);
      }
    };
  }

  /** Returns the scope's annotations with {@code overrides} applied. Another step id becomes a child step. */
  static Annotations mergeAnnotations(Annotations overrides) {
    Annotations current = CURRENT.get();
    Annotations.Builder merged = current.toBuilder();
    if (overridesId(overrides.getRun().getId(), current.getRun().getId())) {
      merged.clearStep();
    } else if (overridesId(overrides.getStep().getId(), current.getStep().getId())) {
      merged.setStep(Step.newBuilder().setParent(current.getStep().getId()));
    }
    return merged.mergeFrom(overrides).build();
  }

  static Outcome fillOutcomeScope(Outcome outcome) {
    if (!outcome.getCallId().isEmpty() || !outcome.getRunId().isEmpty()) {
      return outcome;
    }
    Annotations current = CURRENT.get();
    return Outcome.newBuilder()
        .setRunId(current.getRun().getId())
        .setStepId(current.getStep().getId())
        .mergeFrom(outcome)
        .build();
  }

  private static boolean overridesId(String overrideId, String scopeId) {
    return !overrideId.isEmpty() && !overrideId.equals(scopeId);
  }

  private static Runnable wrapInScope(Annotations position, Runnable task) {
    return () -> {
      try (var _ = new Scope(position)) {
        task.run();
      }
    };
  }

  private static String newRunId() {
    SpanContext span = Span.current().getSpanContext();
    return span.isValid() ? span.getTraceId() : UUID.randomUUID().toString().replace("-", "");
  }
}
