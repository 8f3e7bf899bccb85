import { to } from "../address.js";
import { call } from "../api.js";
import { h } from "../dom.js";
import { count, duration, hourly } from "../format.js";
import { downCluster, stopCluster } from "../ui/actions.js";
import { card, pager, search, twoLines, when } from "../ui/parts.js";
import { badge } from "../ui/status.js";
import { table } from "../ui/table.js";

const PAGE = 25;

export default () => ({
  title: "Clusters",
  seconds: 3,
  load: (query) => call("clusters/page", { limit: PAGE, search: query.search ?? "", after: place(query.after) }),
  view,
});

/** Where a page begins: a time and a name, which the address holds as `1700000000.5,dev`. */
function place(text) {
  const [, at, name] = (text ?? "").match(/^(\d{1,12}(?:\.\d+)?),(.*)$/s) ?? [];
  return at ? [Number(at), name] : null;
}

function view(page, query) {
  return card("As last seen", search("Search clusters", query.search, { after: null }),
    clusterTable(page.items, query.search && "No cluster matches."),
    pager(count(page.total, "cluster"), {
      Newest: query.after && { after: null },
      Older: page.next && { after: page.next.join() },
    }));
}

export function idleTimer({ autostop }) {
  return autostop ? `${autostop.down ? "Down" : "Stop"} after ${duration(autostop.idle_seconds)}` : "None";
}

export function clusterTable(clusters, nothing) {
  return table(clusters, (cluster) => cluster.name, {
    Name: (each) => twoLines(h("a", { href: to("clusters", each.name) }, each.name), each.owner),
    Status: (each) => twoLines(badge(each.status), each.reason),
    Machines: (each) => twoLines(each.resources, each.infra),
    "Idle timer": idleTimer,
    Launched: (each) => when(each.launched_at),
    "Price#": (each) => hourly(each.billed_per_hour),
    Actions: (each) => [stopCluster(each), downCluster(each)],
  }, nothing || "No clusters. `skyhop launch` makes one.");
}
