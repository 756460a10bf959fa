// The Vercel AI SDK on its default settings: no URL, key or API is named.

import { once } from "node:events";
import { createInterface } from "node:readline";
import { openai } from "@ai-sdk/openai";
import { generateText, jsonSchema, stepCountIs, tool } from "ai";

const [line] = await once(createInterface({ input: process.stdin }), "line");
const episode = JSON.parse(line);

async function call(name, args) {
  const headers = { authorization: `Bearer ${episode.token}` };
  const reply = await fetch(episode.tools_url, { method: "POST", headers, body: JSON.stringify({ name, arguments: args }) });
  return (await reply.json()).content;
}

const tools = episode.tools.map(({ function: { name, description, parameters } }) => [
  name,
  tool({ description, inputSchema: jsonSchema(parameters), execute: (args) => call(name, args) }),
]);
const { text } = await generateText({
  model: openai("gpt-5"),
  system: episode.system,
  prompt: episode.task,
  tools: Object.fromEntries(tools),
  stopWhen: stepCountIs(8),
});
console.log(JSON.stringify({ type: "answer", text }));
