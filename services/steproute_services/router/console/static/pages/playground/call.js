// Sends one Playground call, and renders its stages, completion and record.

import { h, setChildren } from "../../lib/dom.js";
import { analytics, router, streamRoute } from "../../lib/rpc.js";
import { session } from "../../lib/session.js";
import { renderAsync, renderCard, renderExactMoney, renderMoney, renderNotice } from "../../ui/blocks.js";
import { renderCallRecord } from "../../ui/call.js";
import { StageTracker } from "./stage-tracker.js";

export const renderTrackerCard = (tracker) => renderCard({ title: "Route" }, tracker.element);

// For optional lookups: the call itself reports any error.
const ignoreRejection = (promise) => promise.catch(() => {});

/** Calls `Route`, and yields its response as a stream of one message. */
async function* routeUnary(request, signal) {
  const { answer, routing } = await router.Route(request, { signal });
  yield { deltas: answer.parts.map((part) => ({ part })), routing };
}

export async function sendCall(request, container, { streamed, signal }) {
  const tracker = new StageTracker("waiting");
  const completion = h(".completion");
  const decision = h(".stack");
  const results = h(".stack", renderTrackerCard(tracker), renderCard({ title: "Answer" }, completion, decision));
  setChildren(container, results);
  results.scrollIntoView({ block: "nearest" });
  ignoreRejection(
    router.Decide(request, { signal }).then(({ routing, candidates }) => {
      tracker.showRouting(routing, "expected");
      tracker.showCandidates({ candidates, weights: routing.weights }, "expected");
    }),
  );

  const fetchCallRecord = (call_id) => analytics.GetCall({ workspace: session.identity.workspace, call_id });
  let lastRouting;
  try {
    for await (const { deltas, routing } of (streamed ? streamRoute : routeUnary)(request, signal)) {
      completion.append(deltas.map(({ part }) => part?.text ?? part?.refusal ?? "").join(""));
      if (!routing) continue;
      if (!lastRouting)
        ignoreRejection(fetchCallRecord(routing.call_id).then(({ detail }) => tracker.showCandidates(detail, "done")));
      lastRouting = routing;
      tracker.showRouting(routing, "done");
      tracker.showDispatch(routing, "waiting");
    }
    tracker.showDispatch(lastRouting, "done");
    setChildren(decision, renderNotice("accent", lastRouting.reason), renderReceipt(lastRouting));
  } catch (error) {
    tracker.showFailure(signal.aborted ? "stopped" : (error.reason ?? "failed"));
    setChildren(
      decision,
      h(
        "div",
        { role: "alert" },
        signal.aborted ? renderNotice("warning", "You stopped this call.") : renderNotice("error", error.message),
      ),
    );
    lastRouting = { call_id: error.callId };
  }
  if (!lastRouting.call_id) return;
  const record = renderAsync(async () =>
    h(".detail-grid", renderCallRecord(await fetchCallRecord(lastRouting.call_id))),
  );
  results.append(renderCard({ title: "Record" }, record));
}

function renderReceipt({ cost_nano_usd, receipt }) {
  const baseline = receipt?.baseline && [
    ", against ",
    renderMoney(receipt.baseline_cost_nano_usd),
    ` on ${receipt.baseline}`,
  ];
  return h("p.muted", "Cost ", renderExactMoney(cost_nano_usd), baseline, ".");
}
