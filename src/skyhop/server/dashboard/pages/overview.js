import { to } from "../address.js";
import { call, settled, sparingly } from "../api.js";
import { chartedBudget, runningTotal, runningTotalLegend } from "../charts/spend.js";
import { h } from "../dom.js";
import { count, dollars, hourly, number, roundDollars, sum } from "../format.js";
import { card, tile, unlessFailed } from "../ui/parts.js";
import { clusterTable } from "./clusters.js";
import { jobTable } from "./jobs.js";
import { serviceTable } from "./services.js";

const ROWS = 5;

export default function overview() {
  const month = sparingly(10, () => call("spending/month"));
  return {
    title: "Overview",
    seconds: 4,
    load: () => Promise.all([
      call("clusters/page", { limit: ROWS }),
      settled(call("board/jobs", { limit: ROWS })),
      settled(call("services/page", { limit: ROWS })),
      call("leaks/suspects"),
      month(),
    ]),
    view,
  };
}

function view([clusters, jobs, services, suspects, month]) {
  const budget = chartedBudget(month);
  const all = (path) => h("a", { href: to(path) }, `All ${path}`);
  return [
    suspects.length > 0 && h("p.notice.warn",
      `${count(suspects.length, "order")} may be billing for nothing, at up to ${hourly(sum(suspects.map((each) => each.price_per_hour)))}. `,
      h("a", { href: to("leaks") }, "See the leaks")),
    h("div.tiles",
      tile("Clusters", number(clusters.total), "Apart from jobs and services", to("clusters")),
      tile("Jobs in progress", number(jobs.value?.unfinished) || "?", "Managed jobs", to("jobs", null, { show: "unfinished" })),
      tile("Billing now", hourly(month.per_hour), `${dollars(24 * month.per_hour)} a day`, to("spend")),
      tile("This month", dollars(month.spent), budget ? `of a budget of ${roundDollars(budget.dollars)}` : "So far, in UTC", to("spend"))),
    card("Spend this month", runningTotalLegend(), runningTotal(month)),
    card("Latest jobs", all("jobs"), unlessFailed(jobs, (page) => jobTable(page.items))),
    card("Clusters", all("clusters"), clusterTable(clusters.items)),
    services.value?.items.length !== 0 && card("Services", all("services"), unlessFailed(services, (page) => serviceTable(page.items))),
  ];
}
