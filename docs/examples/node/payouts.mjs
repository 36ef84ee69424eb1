// A service that pays through Reconcile. It needs Node 18 or later, and no packages.
//
//   node payouts.mjs pay KEY CENTS IBAN   start a payout, claim it, call the bank and report
//   node payouts.mjs serve PORT           answer callbacks, and poll for retries
//
// Environment: RECONCILE_API, RECONCILE_TOKEN, PAYOUT_CALLBACK_SECRET, BANK_URL.
import { createHmac, timingSafeEqual } from "node:crypto";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";

const { RECONCILE_API, RECONCILE_TOKEN, PAYOUT_CALLBACK_SECRET, BANK_URL } = process.env;
const MAX_CALLBACK_BYTES = 1_000_000;
const MAX_CALLBACK_AGE = 300;

// The bank's side

function finding({ id, status, amount, currency }) {
  const outcome = { delivered: "done", accepted: "accepted", failed: "rejected" }[status] ?? "unknown";
  return { outcome, provider_ref: id, amount, currency };
}

async function send(work, signal) {
  const reply = await fetch(`${BANK_URL}/transfers`, {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ ...work.input, ref: work.reference }),
    redirect: "error",
    signal,
  });
  if (reply.ok) return finding(await reply.json());
  const reason = `The bank answered ${reply.status}.`;
  if (reply.status === 429) return { outcome: "retry", throttled: true, reason };
  return { outcome: reply.status === 422 ? "rejected" : "unknown", status: reply.status, reason };
}

async function lookUp(work, signal) {
  const reply = await fetch(`${BANK_URL}/transfers?ref=${encodeURIComponent(work.reference)}`, { signal });
  if (!reply.ok) return { outcome: "unknown", reason: `The bank answered ${reply.status}.` };
  const [first, ...others] = (await reply.json()).transfers.map(finding);
  return first ? { ...first, others } : { outcome: "absent" };
}

// `since` is when the work was asked for or signed. No call may begin, or go on, past its time.
async function carryOut(work, since) {
  const left = Math.floor(since + work.seconds_left * 1000 - Date.now());
  if (left <= 0) return { outcome: "retry", reason: "Its time was up before the call." };
  try {
    return await (work.step === "lookup" ? lookUp : send)(work, AbortSignal.timeout(left));
  } catch (error) {
    const outcome = error.cause?.code === "ECONNREFUSED" ? "retry" : "unknown";
    return { outcome, reason: error.name, traceback: error.stack };
  }
}

// Reconcile's side

async function post(path, body, tries = 8) {
  for (let attempt = 1; ; attempt++) {
    try {
      const reply = await fetch(RECONCILE_API + path, {
        method: "POST",
        headers: { authorization: `Bearer ${RECONCILE_TOKEN}`, "content-type": "application/json" },
        body: JSON.stringify(body),
        signal: AbortSignal.timeout(30_000),
      });
      if (reply.status === 204) return { status: 204, wait: Number(reply.headers.get("retry-after")) };
      const answer = await reply.json();
      if (reply.ok || answer.state) return { status: reply.status, body: answer };
      throw Object.assign(new Error(answer.detail), { final: reply.status < 500 && reply.status !== 429 });
    } catch (error) {
      if (error.final || attempt >= tries) throw error;
      await sleep(250 * 2 ** attempt); // Every request of the API is safe to repeat.
    }
  }
}

async function claimAndRun(path, body) {
  const since = Date.now();
  const claim = await post(path, body);
  if (claim.status !== 201) return claim;
  return post(`/claims/${claim.body.id}/outcome`, await carryOut(claim.body, since));
}

async function pay(key, cents, iban) {
  const input = { amount: Number(cents), currency: "EUR", iban };
  const { body: payout } = await post("/operations", { operation: "payout", key, input });
  const { body: stage } = await claimAndRun(`/operations/${payout.id}/stages/transfer/claim`, {});
  console.log(stage.state);
}

function isSigned(headers, body) {
  const { "webhook-id": id, "webhook-timestamp": at, "webhook-signature": signatures = "" } = headers;
  if (!(Math.abs(Date.now() / 1000 - Number(at)) <= MAX_CALLBACK_AGE)) return false;
  const key = Buffer.from(PAYOUT_CALLBACK_SECRET.replace(/^whsec_/, ""), "base64");
  const wanted = Buffer.from(`v1,${createHmac("sha256", key).update(`${id}.${at}.`).update(body).digest("base64")}`);
  const given = signatures.split(" ").map((each) => Buffer.from(each));
  return given.some((each) => each.length === wanted.length && timingSafeEqual(each, wanted));
}

// With several instances, keep these ids in the store that they share.
const answered = new Set();

async function answer(request, response) {
  const chunks = [];
  let size = 0;
  for await (const chunk of request) {
    if ((size += chunk.length) > MAX_CALLBACK_BYTES) return response.writeHead(413).end();
    chunks.push(chunk);
  }
  const body = Buffer.concat(chunks);
  if (!isSigned(request.headers, body)) return response.writeHead(401).end();
  const id = request.headers["webhook-id"];
  if (answered.has(id)) return response.writeHead(409).end();
  answered.add(id);
  setTimeout(() => answered.delete(id), 2 * MAX_CALLBACK_AGE * 1000).unref();
  const { timestamp, data } = JSON.parse(body);
  const report = await carryOut(data, Date.parse(timestamp));
  response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify(report));
}

async function serve(port) {
  createServer((request, response) => answer(request, response).catch(() => response.destroy())).listen(
    Number(port),
    "127.0.0.1",
    () => console.log(`Listening on ${port}`),
  );
  for (;;) {
    const { wait = 0 } = await claimAndRun("/claims", { operations: ["payout"] }).catch((error) => {
      console.error(error.message);
      return { wait: 5 };
    });
    await sleep(wait * 1000);
  }
}

const [command, ...rest] = process.argv.slice(2);
const run = { pay, serve }[command];
if (!run || rest.length !== run.length) {
  console.error("Usage: node payouts.mjs pay KEY CENTS IBAN | serve PORT");
  process.exit(2);
}
await run(...rest);
