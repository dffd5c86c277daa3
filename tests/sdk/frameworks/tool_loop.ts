// Runs a tool loop on each endpoint, unary and streamed, and prints the final texts as JSON.

import { createAnthropic } from "@ai-sdk/anthropic";
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

// Any warning fails the test, except that the SDK does not know the output limit of a workspace's model name.
globalThis.AI_SDK_LOG_WARNINGS = ({ warnings }) => {
  for (const warning of warnings)
    if (!("feature" in warning && warning.feature === "maxOutputTokens")) console.error(warning);
};

const settings = { baseURL: `${process.env.STEPROUTE_URL}/v1`, apiKey: process.env.STEPROUTE_KEY };
const [openai, anthropic] = [createOpenAI(settings), createAnthropic(settings)];
const tools = {
  read_file: tool({
    inputSchema: z.object({ name: z.string(), limit: z.number().int().positive().optional() }),
    execute: async ({ name }) => `content-of-${name}`,
  }),
};

const [prompt, modelName] = process.argv.slice(2);
const texts: string[] = [];
for (const model of [openai(modelName), openai.chat(modelName), anthropic(modelName)]) {
  const options = { model, instructions: "Be brief.", prompt, tools, stopWhen: stepCountIs(5) };
  texts.push((await generateText(options)).text, await streamText(options).text);
}
console.log(JSON.stringify(texts));
