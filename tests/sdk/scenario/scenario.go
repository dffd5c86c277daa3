// The shared scenario in Go. test_languages.py describes it.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	commonv1 "example.com/steproute/gen/go/steproute/common/v1"
	routerv1 "example.com/steproute/gen/go/steproute/router/v1"
	steproute "example.com/steproute/sdk/go"
	"go.opentelemetry.io/otel/trace"
)

var client *steproute.Client

func main() {
	var config steproute.Config
	if ca := os.Getenv("CA"); ca != "" {
		config.TLS = &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "steproute"}
		config.TLS.RootCAs.AppendCertsFromPEM(must(os.ReadFile(ca)))
	}
	client = must(steproute.NewClient(config))
	defer client.Close()
	if os.Args[1] == "loop" {
		callUntilStopped(os.Args[2], os.Args[3])
	} else {
		runScenario(os.Args[2:])
	}
}

func runScenario(cases []string) {
	span := trace.NewSpanContext(trace.SpanContextConfig{TraceID: must(trace.TraceIDFromHex(os.Getenv("TRACE")))})
	ctx := trace.ContextWithSpanContext(context.Background(), span)
	ctx = steproute.WithRun(ctx, steproute.Run{Agent: os.Getenv("AGENT"), User: "José"})
	ctx = steproute.WithStep(ctx, steproute.Step{ID: "plan", Kind: commonv1.StepClass_STEP_CLASS_PLANNER})
	hello := steproute.UserPrompt("Say hello.")
	response := must(client.Route(ctx, &routerv1.RouteRequest{Prompt: hello}))
	fmt.Printf("plan|%d|||%s\n", len(response.Text), response.Routing.CallId)
	must(0, client.Report(ctx, &commonv1.Outcome{CallId: response.Routing.CallId, Verdict: commonv1.Verdict_VERDICT_ACCEPTED}))
	must(0, client.Report(ctx, &commonv1.Outcome{RunId: os.Getenv("TRACE"), Verdict: commonv1.Verdict_VERDICT_EDITED}))

	writeCtx := steproute.WithStep(ctx, steproute.Step{ID: "write"})
	sendCall(writeCtx, "write", "auto", "stream", 10, 30_000)
	must(0, client.Report(writeCtx, &commonv1.Outcome{JsonValid: new(false)}))

	annotated := &commonv1.Annotations{Step: &commonv1.Step{Id: "own"}}
	must(client.Route(ctx, &routerv1.RouteRequest{Prompt: hello, Annotations: annotated}))

	var children sync.WaitGroup
	for _, testCase := range cases {
		children.Go(func() {
			fields := strings.Split(testCase, ",")
			child := steproute.WithStep(ctx, steproute.Step{ID: fields[0]})
			sendCall(child, fields[0], fields[1], fields[2], must(strconv.Atoi(fields[3])), must(strconv.Atoi(fields[4])))
		})
	}
	children.Wait()
}

func sendCall(ctx context.Context, name, model, mode string, size, timeoutMs int) {
	if mode != "cancel" { // in that mode only the client may cancel the call
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(timeoutMs)*time.Millisecond)
		defer cancel()
	}
	prompt, text := steproute.UserPrompt(strings.Repeat("x", size)), ""
	var failure *steproute.Error
	if mode == "unary" {
		response, err := client.Route(ctx, &routerv1.RouteRequest{Model: model, Prompt: prompt})
		text = response.GetText()
		errors.As(err, &failure)
	} else {
		for response, err := range client.Stream(ctx, &routerv1.RouteStreamRequest{Model: model, Prompt: prompt}) {
			for _, delta := range response.GetDeltas() {
				text += delta.Part.GetText()
			}
			if errors.As(err, &failure) || mode == "cancel" {
				break
			}
		}
	}
	if failure == nil {
		fmt.Printf("%s|%d|||\n", name, len(text))
	} else {
		fmt.Printf("%s|%d|%s|%t|%s\n", name, len(text), failure.Reason, failure.Retryable, failure.CallID)
	}
}

func callUntilStopped(model, stopFile string) {
	for _, err := os.Stat(stopFile); err != nil; _, err = os.Stat(stopFile) {
		for _, mode := range []string{"unary", "stream"} {
			sendCall(context.Background(), mode, model, mode, 10, 30_000)
		}
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
