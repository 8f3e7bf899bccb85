import { mayAct } from "../account.js";
import { amended, whole } from "../address.js";
import { call, settled } from "../api.js";
import { launchTimeline } from "../charts/timeline.js";
import { h } from "../dom.js";
import { duration, hourly, moment, now, number } from "../format.js";
import { cancelQueued, downCluster, stopCluster } from "../ui/actions.js";
import { log } from "../ui/log.js";
import { card, empty, events, facts, notice, offsetPager, select, twoLines, unlessFailed, when } from "../ui/parts.js";
import { badge } from "../ui/status.js";
import { table } from "../ui/table.js";
import { idleTimer } from "./clusters.js";

const PAGE = 10;

export default function cluster(name) {
  let queue = null, isAsking = false;
  /** A head that does not answer must not hold up the rest of the page. */
  async function askHead() {
    isAsking = true;
    const isFirst = !queue;
    queue = await settled(call("clusters/queue", { name }));
    if (isFirst) dispatchEvent(new Event("stale"));
    isAsking = false;
  }
  return {
    title: name,
    seconds: 3,
    async load() {
      const [found, launches] = await Promise.all([
        call("clusters/page", { patterns: [name] }),
        call("timelines/of_cluster", { name, limit: 20, ask_head: Boolean(queue?.value) }),
      ]);
      const record = found.items.find((each) => each.name === name);
      const isOwn = record ? mayAct(record.owner) : launches.length > 0 && mayAct(launches[0].owner);
      if (isOwn && record?.status === "UP" && !isAsking) askHead();
      const history = isOwn && (await call("clusters/provision_log", { name }));
      return { record, launches, history, queue };
    },
    beside: ({ record }) => (record ? badge(record.status) : h("span.badge.idle", "Gone")),
    actions: ({ record }) => record && !record.manager && [stopCluster(record), downCluster(record)],
    view,
  };
}

function view({ record, launches, history, queue }, query) {
  const launch = launches.find((each) => String(each.began_at) === query.launch) ?? launches[0];
  const earlier = launches.length > 1 &&
    select("Which launch", "launch", launches.map((each) => [each.began_at, moment(each.began_at)]), String(launch.began_at));
  return [
    record && [
      notice(record.reason),
      facts({
        Machines: record.resources,
        Place: record.infra,
        Price: hourly(record.billed_per_hour),
        "Idle timer": idleTimer(record),
        Owner: `${record.owner}, in ${record.workspace}`,
        "Belongs to": record.manager,
        Head: record.node_ips[0],
        Ports: record.ports.join(", "),
      }),
    ],
    card("Launch", earlier, launch ? launchTimeline(launch) : empty("No launch is on record."),
      record?.command && launch === launches[0] && h("p.footnote", h("code", record.command))),
    history && record?.status === "UP" && jobs(record, queue, query),
    history && card("Events", null, events(history)),
  ];
}

function jobs(record, queue, query) {
  if (!queue) return card("Jobs", null, empty("Asking its head…"));
  const chosen = queue.value?.find((job) => job.job_id === whole(query.job)) ?? queue.value?.[0];
  const offset = whole(query.from) ?? 0;
  const listing = (all) => [
    table(all.slice(offset, offset + PAGE), (job) => job.job_id, {
      Job: (job) => twoLines(
        h("a", { href: amended({ job: job.job_id }), "aria-current": job === chosen || null }, `${job.job_id} ${job.job_name ?? ""}`),
        job.command),
      Status: (job) => twoLines(badge(job.status), job.reason),
      Submitted: (job) => when(job.submitted_at),
      "GPUs#": (job) => number(job.gpus * job.num_nodes),
      "Ran for#": (job) => job.start_at && duration((job.end_at ?? now()) - job.start_at),
      Actions: (job) => !record.manager && cancelQueued(record, job),
    }, "No jobs. `skyhop exec` adds one."),
    offsetPager("from", offset, PAGE, all.length),
  ];
  return [
    card("Jobs", null, unlessFailed(queue, listing)),
    chosen && card(`Log of job ${chosen.job_id}`, null, log("clusters/logs", { name: record.name, job_id: chosen.job_id, fetch_outputs: false })),
  ];
}
