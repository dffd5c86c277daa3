// `trees` runs a four-step agent 20 times at once. `outcomes` makes calls whose tools or output succeed or fail.

import { createOpenAI } from "@ai-sdk/openai";
import { generateText, Output, stepCountIs, streamText, tool, type ToolSet } from "ai";
import { run, step, StepClass } from "steproute-client";
import { instrument } from "steproute-client/ai";
import { z } from "zod";

const baseURL = `${process.env.STEPROUTE_URL}/v1`;
const model = createOpenAI({ baseURL, apiKey: process.env.STEPROUTE_KEY, fetch: instrument() })("auto");

const defineTool = (execute: () => Promise<string>) => tool({ inputSchema: z.object({}), execute });

async function runAgent(functionId: string, tools: ToolSet = {}, isStreamed = false): Promise<string> {
  const options = { model, prompt: "Work.", tools, stopWhen: stepCountIs(2), telemetry: { functionId } };
  return isStreamed ? streamText(options).text : (await generateText(options)).text;
}

if (process.argv[2] === "trees") {
  const tools = {
    search: defineTool(() => runAgent("search", { quote: defineTool(() => runAgent("quote")) })),
    check: defineTool(() => runAgent("check")),
  };
  await Promise.all(Array.from({ length: 20 }, (_, index) => runAgent("plan", tools, index % 2 === 1)));
} else {
  await runAgent("failing", { fail: defineTool(() => Promise.reject(new Error("tool error"))) });
  await runAgent("working", { lookUp: defineTool(async () => "Found.") }, true);
  const output = Output.object({ schema: z.object({ number: z.number() }) });
  for (const prompt of ["JSON", "JSON, invalid"])
    await generateText({ model, prompt, output, telemetry: { functionId: "extract" } }).catch(() => {});
  await run({ agent: "José" }, () =>
    step({ id: "review", kind: StepClass.CRITIC, minScore: 0.5 }, () => generateText({ model, prompt: "Work." })),
  );
}
