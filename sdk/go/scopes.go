package steproute

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"

	commonv1 "example.com/steproute/gen/go/steproute/common/v1"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/protobuf/proto"
)

// Run is the calls that serve one job.
type Run struct {
	// ID defaults to the id of the context's trace, or else a new one.
	ID string
	// Agent and User default to those of the enclosing run.
	Agent, User string
}

// Step is a named call site. Only ID is needed.
type Step struct {
	ID       string
	Kind     commonv1.StepClass
	Mode     commonv1.StepMode
	MinScore float64
	// Reviews is, for a critic, the id of the call that it judges.
	Reviews string
	// Compare lists the JSON fields on which a cascade's members must agree. Empty means the whole value.
	Compare []string
}

type scope struct {
	run    Run
	step   Step
	parent string
}

type scopeKey struct{}

func scopeFromContext(ctx context.Context) scope {
	current, _ := ctx.Value(scopeKey{}).(scope)
	return current
}

// WithRun returns a context whose calls belong to run, and to no step yet.
func WithRun(ctx context.Context, run Run) context.Context {
	outer := scopeFromContext(ctx).run
	run.Agent, run.User = cmp.Or(run.Agent, outer.Agent), cmp.Or(run.User, outer.User)
	if run.ID == "" {
		run.ID = newRunID(ctx)
	}
	return context.WithValue(ctx, scopeKey{}, scope{run: run})
}

// WithStep returns a context whose calls belong to step, a child of the step in ctx. Outside any run, it opens one.
func WithStep(ctx context.Context, step Step) context.Context {
	inner := scopeFromContext(ctx)
	if inner.run.ID == "" {
		inner.run.ID = newRunID(ctx)
	}
	if inner.step.ID != step.ID { // a recursive step keeps its parent
		inner.parent = inner.step.ID
	}
	inner.step = step
	return context.WithValue(ctx, scopeKey{}, inner)
}

// RunID is the id of the run in ctx, or empty.
func RunID(ctx context.Context) string { return scopeFromContext(ctx).run.ID }

func newRunID(ctx context.Context) string {
	id := trace.SpanContextFromContext(ctx).TraceID()
	if !id.IsValid() {
		rand.Read(id[:])
	}
	return id.String()
}

// mergeAnnotations applies overrides to the scope's annotations. Another step id becomes a child of the scope's step.
func mergeAnnotations(ctx context.Context, overrides *commonv1.Annotations) *commonv1.Annotations {
	current := scopeFromContext(ctx)
	merged := &commonv1.Annotations{Agent: current.run.Agent, User: current.run.User, Run: &commonv1.Run{Id: current.run.ID}}
	switch step := current.step; {
	case cmp.Or(overrides.GetRun().GetId(), current.run.ID) != current.run.ID: // the scope's step belongs to another run
	case cmp.Or(overrides.GetStep().GetId(), step.ID) != step.ID:
		merged.Step = &commonv1.Step{Parent: step.ID}
	default:
		merged.Step = &commonv1.Step{
			Id: step.ID, Parent: current.parent, Kind: step.Kind, Mode: step.Mode, MinScore: step.MinScore, Reviews: step.Reviews,
			Compare: slices.Clone(step.Compare),
		}
	}
	proto.Merge(merged, overrides)
	return merged
}

// fillOutcomeScope gives an outcome that names no call or run the run and step ids in ctx.
func fillOutcomeScope(ctx context.Context, outcome *commonv1.Outcome) *commonv1.Outcome {
	if outcome.GetCallId() != "" || outcome.GetRunId() != "" {
		return outcome
	}
	current := scopeFromContext(ctx)
	merged := &commonv1.Outcome{RunId: current.run.ID, StepId: current.step.ID}
	proto.Merge(merged, outcome)
	return merged
}
