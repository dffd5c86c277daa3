package steproute

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	initialBackoff = 200 * time.Millisecond
	maxBackoff     = 5 * time.Second
)

// Error is a failed call.
type Error struct {
	// Reason is the machine-readable code, such as BLOCKED.
	Reason string
	// Message is the human-readable cause.
	Message string
	// Retryable says whether a new call could succeed.
	Retryable bool
	// CallID is empty if the call failed before it had an id.
	CallID string
	// RetryAfter is the retry delay that the server requested, or 0.
	RetryAfter time.Duration

	cause error
}

func (e *Error) Error() string { return "steproute: " + e.Reason + ": " + e.Message }

// Unwrap returns the gRPC status, and the context's error if that ended the call.
func (e *Error) Unwrap() error { return e.cause }

// A status without Steproute's details came from gRPC itself, or from a proxy.
var reasonByStatusCode = map[codes.Code]string{
	codes.Unavailable:       "UNAVAILABLE",
	codes.Canceled:          "UNAVAILABLE", // a stopping server cancels the calls that it has not started
	codes.ResourceExhausted: "OVERLOADED",
	codes.DeadlineExceeded:  "DEADLINE_EXCEEDED",
}

func convertError(ctx context.Context, err error) *Error {
	rpcStatus := status.Convert(err)
	reason, retryable := reasonByStatusCode[rpcStatus.Code()]
	failure := &Error{Reason: cmp.Or(reason, "INTERNAL"), Message: rpcStatus.Message(), Retryable: retryable, cause: errors.Join(err, ctx.Err())}
	switch ctx.Err() {
	case context.Canceled:
		failure.Reason, failure.Retryable = "CANCELLED", false
	case context.DeadlineExceeded:
		failure.Reason, failure.Retryable = "DEADLINE_EXCEEDED", true
	}
	for _, detail := range rpcStatus.Details() {
		switch detail := detail.(type) {
		case *errdetails.ErrorInfo:
			if detail.Domain == "steproute" {
				failure.Reason, failure.CallID = detail.Reason, detail.Metadata["call_id"]
				failure.Retryable = detail.Metadata["retryable"] == "true"
			}
		case *errdetails.RetryInfo:
			failure.RetryAfter = detail.RetryDelay.AsDuration()
		}
	}
	return failure
}

func (e *Error) computeRetryDelay(retries int) time.Duration {
	minDelay := max(e.RetryAfter, min(initialBackoff<<min(retries, 10), maxBackoff))
	return minDelay + rand.N(minDelay/4)
}
