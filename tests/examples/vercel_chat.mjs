// A streamed chat in the Vercel AI SDK, on its default settings. Each line of input is the user's
// next message, or the result of the call that was just printed.

import { createInterface } from "node:readline";
import { openai } from "@ai-sdk/openai";
import { jsonSchema, stepCountIs, streamText, tool } from "ai";

const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
const read = async () => JSON.parse((await lines.next()).value ?? "null");
const print = (event) => console.log(JSON.stringify(event));

const tools = {};
for (const { name, parameters } of await read()) {
  const execute = (args) => (print({ call: name, args }), read());
  tools[name] = tool({ inputSchema: jsonSchema(parameters), execute });
}
const messages = [];
for (let content; (content = await read()); ) {
  messages.push({ role: "user", content });
  const result = streamText({ model: openai("gpt-5"), messages, tools, stopWhen: stepCountIs(8) });
  for await (const part of result.fullStream) {
    if (part.type === "error") throw part.error;
    if (part.type === "text-delta") print({ text: part.text });
  }
  messages.push(...(await result.responseMessages));
  print({ output_tokens: (await result.totalUsage).outputTokens });
}
