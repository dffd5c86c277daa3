// The shared scenario in TypeScript. test_languages.py describes it.
import { existsSync, readFileSync } from "node:fs";

import { context, trace } from "@opentelemetry/api";
import { AsyncLocalStorageContextManager } from "@opentelemetry/context-async-hooks";
import { Client, run, step, StepClass, SteprouteError, userPrompt, Verdict } from "steproute-client";

const { AGENT, CA, TRACE = "" } = process.env;
const client = new Client({ tls: CA ? { ca: readFileSync(CA), name: "steproute" } : undefined });

async function runScenario(cases: string[]) {
  const prompt = userPrompt("Say hello.");
  const response = await client.route({ prompt });
  console.log(`plan|${response.text.length}|||${response.routing?.callId}`);
  await client.report({ callId: response.routing?.callId, verdict: Verdict.ACCEPTED });
  await client.report({ runId: process.env.TRACE, verdict: Verdict.EDITED });
  await step("write", async () => {
    await sendCall("write", "auto", "stream", 10, 30_000);
    await client.report({ jsonValid: false });
  });
  await client.route({ prompt, annotations: { step: { id: "own" } } });
  await Promise.all(
    cases.map((testCase) => {
      const [name, model, mode, size, timeoutMs] = testCase.split(",");
      return step(name, () => sendCall(name, model, mode, Number(size), Number(timeoutMs)));
    }),
  );
}

async function sendCall(name: string, model: string, mode: string, size: number, timeoutMs: number) {
  const request = { model, prompt: userPrompt("x".repeat(size)) };
  let text = "";
  try {
    if (mode === "unary") {
      text = (await client.route(request, { timeoutMs })).text;
    } else {
      for await (const { deltas } of client.stream(request, { timeoutMs })) {
        for (const { part } of deltas) if (part?.content.case === "text") text += part.content.value;
        if (mode === "cancel") break;
      }
    }
    console.log(`${name}|${text.length}|||`);
  } catch (error) {
    if (!(error instanceof SteprouteError)) throw error;
    console.log(`${name}|${text.length}|${error.reason}|${error.retryable}|${error.callId}`);
  }
}

const [program, ...args] = process.argv.slice(2);
if (program === "loop") {
  while (!existsSync(args[1])) for (const mode of ["unary", "stream"]) await sendCall(mode, args[0], mode, 10, 30_000);
} else {
  context.setGlobalContextManager(new AsyncLocalStorageContextManager());
  const traced = trace.setSpanContext(context.active(), { traceId: TRACE, spanId: "1".repeat(16), traceFlags: 0 });
  await context.with(traced, () =>
    run({ agent: AGENT, user: "José" }, () => step({ id: "plan", kind: StepClass.PLANNER }, () => runScenario(args))),
  );
}
client.close();
