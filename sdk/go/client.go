// Package steproute is the Go client of Steproute: calls, run and step scopes, and outcomes.
package steproute

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"iter"
	"os"
	"strings"
	"time"

	commonv1 "example.com/steproute/gen/go/steproute/common/v1"
	routerv1 "example.com/steproute/gen/go/steproute/router/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
)

const maxRequestBytes = 32 << 20

// Config holds the router's address, the key and the call options. Its zero value reads the environment.
type Config struct {
	// Address is HOST:PORT, tls://HOST:PORT or any gRPC target. The default is STEPROUTE_ADDRESS, else 127.0.0.1:50051.
	Address string
	// Key defaults to STEPROUTE_KEY.
	Key string
	// TLS enables TLS with these settings. Set its ServerName if the certificate names another host than Address.
	TLS *tls.Config
	// Timeout limits a call including its retries, or an entire stream, if the context has no deadline.
	// The default is 10 minutes.
	Timeout time.Duration
	// MaxRetries defaults to 4. A negative number means none.
	MaxRetries int
}

// Client calls the router. Goroutines can share one. Every error from a call is an [*Error].
type Client struct {
	conn          *grpc.ClientConn
	router        routerv1.RouterServiceClient
	authorization string
	timeout       time.Duration
	maxRetries    int
}

// NewClient returns a client that connects at its first call. The options are applied after the client's own.
func NewClient(config Config, options ...grpc.DialOption) (*Client, error) {
	key := strings.TrimSpace(cmp.Or(config.Key, os.Getenv("STEPROUTE_KEY")))
	if key == "" || strings.ContainsFunc(key, func(r rune) bool { return r < ' ' || r > '~' }) {
		return nil, errors.New("steproute: provide a key, in printable ASCII, as Config.Key or in STEPROUTE_KEY")
	}
	target, secure := strings.CutPrefix(cmp.Or(config.Address, os.Getenv("STEPROUTE_ADDRESS"), "127.0.0.1:50051"), "tls://")
	if strings.HasPrefix(target, "http://") || strings.HasPrefix(target, "https://") {
		return nil, errors.New("steproute: the address is the router's gRPC port, such as 127.0.0.1:50051, and not a URL")
	}
	transport := insecure.NewCredentials()
	if secure || config.TLS != nil {
		transport = credentials.NewTLS(config.TLS)
	}
	conn, err := grpc.NewClient(target, append([]grpc.DialOption{
		grpc.WithTransportCredentials(transport),
		grpc.WithDisableServiceConfig(),
		grpc.WithDefaultServiceConfig(`{"loadBalancingConfig": [{"round_robin": {}}]}`),
		// A response contains the completion twice: as parts and as text.
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(2 * maxRequestBytes)),
		// Reconnect quickly: in a rolling restart, one replica must be reconnected before the next stops.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: 500 * time.Millisecond},
			MinConnectTimeout: 20 * time.Second,
		}),
		// Keepalive pings detect a host that failed without closing its connections.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 30 * time.Second}),
	}, options...)...)
	if err != nil {
		return nil, err
	}
	return &Client{
		conn:          conn,
		router:        routerv1.NewRouterServiceClient(conn),
		authorization: "Bearer " + key,
		timeout:       cmp.Or(config.Timeout, 10*time.Minute),
		maxRetries:    cmp.Or(config.MaxRetries, 4),
	}, nil
}

// Close cancels calls in progress and closes the connection.
func (c *Client) Close() error { return c.conn.Close() }

// UserPrompt builds a prompt with one user message.
func UserPrompt(text string) *commonv1.Prompt {
	return &commonv1.Prompt{Messages: []*commonv1.Message{{Role: commonv1.Role_ROLE_USER, Text: text}}}
}

// Route selects a model, calls it, and returns the completion with its routing details.
func (c *Client) Route(ctx context.Context, request *routerv1.RouteRequest) (*routerv1.RouteResponse, error) {
	return callUnary(ctx, c, c.router.Route, &routerv1.RouteRequest{
		Model: request.GetModel(), Prompt: request.GetPrompt(), Annotations: mergeAnnotations(ctx, request.GetAnnotations()),
	})
}

// Stream streams the response of Route. An error is the last item, and leaving the loop cancels the call.
func (c *Client) Stream(ctx context.Context, request *routerv1.RouteStreamRequest) iter.Seq2[*routerv1.RouteStreamResponse, error] {
	request = &routerv1.RouteStreamRequest{
		Model: request.GetModel(), Prompt: request.GetPrompt(), Annotations: mergeAnnotations(ctx, request.GetAnnotations()),
	}
	return func(yield func(*routerv1.RouteStreamResponse, error) bool) {
		err := c.callWithRetries(ctx, request, func(ctx context.Context) (delivered bool, err error) {
			stream, err := c.router.RouteStream(ctx, request)
			for err == nil {
				var response *routerv1.RouteStreamResponse
				if response, err = stream.Recv(); err == io.EOF || err == nil && !yield(response, nil) {
					return true, nil
				}
				delivered = delivered || err == nil
			}
			return delivered, err
		})
		if err != nil {
			yield(nil, err)
		}
	}
}

// Decide returns the routing decision that Route would make, without calling a model.
func (c *Client) Decide(ctx context.Context, request *routerv1.DecideRequest) (*routerv1.DecideResponse, error) {
	return callUnary(ctx, c, c.router.Decide, &routerv1.DecideRequest{
		Model: request.GetModel(), Prompt: request.GetPrompt(), Annotations: mergeAnnotations(ctx, request.GetAnnotations()),
	})
}

// Optimize returns an equivalent of prompt with fewer tokens.
func (c *Client) Optimize(ctx context.Context, prompt *commonv1.Prompt) (*routerv1.OptimizeResponse, error) {
	return callUnary(ctx, c, c.router.Optimize, &routerv1.OptimizeRequest{Prompt: prompt})
}

// Report sends outcomes, and returns once they are stored durably.
// An outcome without a call id takes the run and step that it lacks from the context.
func (c *Client) Report(ctx context.Context, outcomes ...*commonv1.Outcome) error {
	request := &routerv1.ReportOutcomeRequest{}
	for _, outcome := range outcomes {
		request.Outcomes = append(request.Outcomes, fillOutcomeScope(ctx, outcome))
	}
	_, err := callUnary(ctx, c, c.router.ReportOutcome, request)
	return err
}

func callUnary[Request proto.Message, Response any](
	ctx context.Context, c *Client, method func(context.Context, Request, ...grpc.CallOption) (Response, error), request Request,
) (response Response, err error) {
	err = c.callWithRetries(ctx, request, func(ctx context.Context) (delivered bool, err error) {
		response, err = method(ctx, request)
		return false, err
	})
	return response, err
}

// callWithRetries repeats attempt after a retryable error, until it delivers a response, maxRetries or the deadline.
func (c *Client) callWithRetries(ctx context.Context, request proto.Message, attempt func(context.Context) (delivered bool, err error)) error {
	if proto.Size(request) > maxRequestBytes {
		return &Error{Reason: "REQUEST_TOO_LARGE", Message: "The request is over the limit of 32 MB."}
	}
	deadline, hasDeadline := ctx.Deadline()
	if !hasDeadline {
		deadline = time.Now().Add(c.timeout)
	}
	ctx, cancel := context.WithDeadline(metadata.AppendToOutgoingContext(ctx, "authorization", c.authorization), deadline)
	defer cancel()
	for retries := 0; ; retries++ {
		delivered, err := attempt(ctx)
		if err == nil {
			return nil
		}
		if c.conn.GetState() == connectivity.Shutdown {
			return &Error{Reason: "CANCELLED", Message: "The client is closed.", cause: err}
		}
		failure := convertError(ctx, err)
		delay := failure.computeRetryDelay(retries)
		if delivered || !failure.Retryable || retries >= c.maxRetries || delay >= time.Until(deadline) {
			return failure
		}
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return convertError(ctx, ctx.Err())
		}
	}
}
