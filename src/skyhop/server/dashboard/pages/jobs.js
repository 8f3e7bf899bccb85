import { oneOf, to, whole } from "../address.js";
import { call, settled } from "../api.js";
import { h } from "../dom.js";
import { count, dollars, duration, now, number, sum } from "../format.js";
import { cancelJob } from "../ui/actions.js";
import { card, choices, pager, search, twoLines, unlessFailed, when } from "../ui/parts.js";
import { badge, progress } from "../ui/status.js";
import { table } from "../ui/table.js";

const SHOWN = { all: "All", unfinished: "In progress", ended: "Ended", failed: "With failures" };

export default () => ({
  title: "Jobs",
  seconds: 3,
  load: (query) => Promise.all([
    call("board/jobs", { show: oneOf(SHOWN, query.show), search: query.search ?? "", after: whole(query.after) }),
    settled(call("pools/status", { after: query.pools ?? "" })),
  ]),
  view,
});

function view([page, pools], query) {
  const show = oneOf(SHOWN, query.show);
  const tools = [choices("Which jobs", "show", SHOWN, show, { after: null }), search("Search name, id or owner", query.search, { after: null })];
  return [
    card("Managed jobs", tools,
      jobTable(page.items, (query.search || show !== "all") && "No job matches."),
      pager(`${number(page.unfinished)} in progress`, {
        Newest: query.after && { after: null },
        Older: page.next && { after: page.next },
      })),
    (query.pools || pools.value?.items.length !== 0) && card("Pools", null, unlessFailed(pools, ({ items }) => poolTable(items)),
      pager("By name", { First: query.pools && { pools: null }, Next: pools.value?.next && { pools: pools.value.next } })),
  ];
}

export function jobTable(rows, nothing) {
  const size = ({ counts }) => sum(Object.values(counts));
  return table(rows, ({ job }) => job.job_id, {
    Job: ({ job }) => twoLines(h("a", { href: to("jobs", job.job_id) }, job.name), `#${job.job_id} · ${job.owner}`),
    Status: (row) => twoLines(badge(row.job.status), size(row) === 1 && row.job.reason),
    Runs: (row) => (size(row) > 1 ? progress(row.counts) : twoLines(row.job.tasks[0].resources, row.job.tasks[0].infra)),
    Submitted: ({ job }) => when(job.submitted_at),
    "Took#": ({ job }) => twoLines(duration((job.end_at ?? now()) - job.submitted_at), job.recovery_count > 0 && count(job.recovery_count, "restart")),
    "Cost#": ({ job }) => twoLines(dollars(job.cost), job.budget != null && `of ${dollars(job.budget)}`),
    Actions: ({ job }) => cancelJob(job),
  }, nothing || "No managed jobs. `skyhop jobs launch` submits one.");
}

function poolTable(pools) {
  return table(pools, (pool) => pool.name, {
    Pool: (pool) => pool.name,
    Status: (pool) => twoLines(badge(pool.status), pool.reason),
    Machines: (pool) => [...new Set(pool.workers.map((worker) => worker.machine))].join(", "),
    "Workers#": (pool) => twoLines(number(pool.workers.length), `${pool.min_workers} to ${pool.max_workers}`),
  });
}
