import { to } from "../address.js";
import { call } from "../api.js";
import { h } from "../dom.js";
import { dollars, number } from "../format.js";
import { downService } from "../ui/actions.js";
import { card, pager, twoLines } from "../ui/parts.js";
import { badge } from "../ui/status.js";
import { table } from "../ui/table.js";

export default () => ({
  title: "Services",
  seconds: 3,
  load: (query) => call("services/page", { after: query.after ?? "" }),
  view: (page, query) => card("Endpoints", null, serviceTable(page.items),
    pager("By name", { First: query.after && { after: null }, Next: page.next && { after: page.next } })),
});

export function serviceTable(services) {
  return table(services, (service) => service.name, {
    Name: (each) => twoLines(h("a", { href: to("services", each.name) }, each.name), `Version ${each.version} · ${each.owner}`),
    Status: (each) => twoLines(badge(each.status), each.reason),
    Endpoint: (each) => h("code", each.endpoint),
    "Ready#": (each) => `${each.ready_replicas} of ${each.target_replicas}`,
    "Requests/s#": (each) => number(each.requests_per_second),
    "Cost#": (each) => dollars(each.cost),
    Actions: downService,
  }, "No services. `skyhop serve up` starts one.");
}
