import { mayAct } from "../account.js";
import { amended, oneOf, whole } from "../address.js";
import { call } from "../api.js";
import { meter } from "../charts/meter.js";
import { sparkline } from "../charts/sparkline.js";
import { h } from "../dom.js";
import { dollars, number } from "../format.js";
import { downService } from "../ui/actions.js";
import { log } from "../ui/log.js";
import { card, choices, facts, notice, tile, twoLines, when } from "../ui/parts.js";
import { badge } from "../ui/status.js";
import { table } from "../ui/table.js";

const SAMPLES = 90;
const PARTS = { replica: "Replicas", controller: "Controller", load_balancer: "Balancer" };

export default function service(name) {
  let history = [];
  return {
    title: name,
    seconds: 2,
    async load() {
      const { items: [record] } = await call("services/page", { patterns: [name] });
      history = [...history, record].slice(-SAMPLES);
      return record;
    },
    beside: (record) => badge(record.status),
    actions: downService,
    view: (record, query) => view(record, history, query),
  };
}

function view(record, history, query) {
  const trend = (field) => sparkline(history.map((each) => each[field]), "Since this page was opened");
  const part = oneOf(PARTS, query.part);
  const chosen = part === "replica" && record.replicas.find((each) => each.replica_id === whole(query.replica));
  const link = (replica) =>
    h("a", { href: amended({ part: null, replica: replica.replica_id }), "aria-current": replica === chosen || null }, `Replica ${replica.replica_id}`);
  return [
    notice(record.reason),
    h("div.tiles",
      tile("Ready replicas", `${record.ready_replicas} of ${record.target_replicas}`, trend("ready_replicas")),
      tile("Requests a second", number(record.requests_per_second), trend("requests_per_second")),
      tile("In flight", `${number(record.in_flight)}${record.held ? `, ${number(record.held)} held` : ""}`, trend("in_flight")),
      tile("Cost", dollars(record.cost), record.budget == null ? "No budget" : [`of ${dollars(record.budget)}`, meter(record.cost, record.budget, "Budget spent")])),
    facts({
      Endpoint: h("code", record.endpoint),
      Version: record.version,
      "Versions with traffic": record.active_versions.join(", "),
      Owner: `${record.owner}, in ${record.workspace}`,
      Created: when(record.created_at),
    }),
    card("Replicas", null, table(record.replicas, (replica) => replica.replica_id, {
      Replica: (each) => twoLines(link(each), `Version ${each.version}`),
      Status: (each) => twoLines(badge(each.status), each.reason),
      Machines: (each) => twoLines(each.resources, each.infra),
      Launched: (each) => when(each.launched_at),
      "In flight#": (each) => number(each.in_flight),
    }, "It has no replica just now.")),
    mayAct(record.owner) && card(chosen ? `Log of replica ${chosen.replica_id}` : "Log", choices("Which log", "part", PARTS, chosen ? null : part, { replica: null }),
      log("services/logs", { name: record.name, part, replica_ids: chosen ? [chosen.replica_id] : [] })),
  ];
}
