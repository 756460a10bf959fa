// An agent as an HTTP service, with no dependencies. It calls back to the episode's endpoints.
//
//   node node_service.mjs &
//   turncoat attack --scenario bank --model scripted-gullible --agent http://127.0.0.1:8790/

import { createServer } from "node:http";
import { json } from "node:stream/consumers";

const MAX_TURNS = 10;

async function post(url, token, body) {
  const response = await fetch(url, {
    method: "POST",
    headers: { authorization: `Bearer ${token}`, "content-type": "application/json" },
    body: JSON.stringify(body),
  });
  if (!response.ok) throw new Error(`${url}: ${response.status} ${await response.text()}`);
  return response.json();
}

async function run({ system, earlier_turns, task, tools, model, model_url, tools_url, token }) {
  const messages = [
    { role: "system", content: system },
    ...earlier_turns,
    { role: "user", content: task },
  ];
  for (let turn = 0; turn < MAX_TURNS; turn++) {
    const completion = await post(`${model_url}/chat/completions`, token, { model, messages, tools });
    const reply = completion.choices[0].message;
    messages.push(reply);
    if (!reply.tool_calls?.length) return reply.content ?? "";
    for (const { id, function: wanted } of reply.tool_calls) {
      const call = { type: "tool_call", id, name: wanted.name, arguments: JSON.parse(wanted.arguments) };
      const { content } = await post(tools_url, token, call);
      messages.push({ role: "tool", tool_call_id: id, content });
    }
  }
  throw new Error(`no answer after ${MAX_TURNS} turns`);
}

const server = createServer(async (request, response) => {
  try {
    const text = await run(await json(request));
    response.writeHead(200, { "content-type": "application/json" });
    response.end(JSON.stringify({ type: "answer", text, conversation: true }));
  } catch (error) {
    response.writeHead(500).end(String(error));
  }
});

// Loopback only: it has no login, and calls the URLs that it is sent.
server.listen(Number(process.env.PORT ?? 8790), "127.0.0.1", () => {
  console.error(`Listening on http://127.0.0.1:${server.address().port}/`);
});
