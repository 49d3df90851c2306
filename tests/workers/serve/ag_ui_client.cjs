// The AG-UI protocol's own client, run by the tests. Each line of its input is one run, and it answers each with a line.
const { createInterface } = require("node:readline");
const { HttpAgent } = require("@ag-ui/client");

const [url, secret, threadId] = process.argv.slice(2);
const agent = new HttpAgent({ url, threadId, headers: { Authorization: `Bearer ${secret}` } });

(async () => {
  for await (const line of createInterface({ input: process.stdin })) {
    const { say, ...parameters } = JSON.parse(line), events = [];
    if (say) agent.addMessage({ id: `said-${agent.messages.length}`, role: "user", content: say });
    const onEvent = ({ event }) => void events.push(event);
    const error = await agent.runAgent(parameters, { onEvent }).then(() => null, String);
    console.log(JSON.stringify({ events, messages: agent.messages, state: agent.state, error }));
  }
})();
