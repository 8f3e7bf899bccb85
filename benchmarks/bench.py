"""Times whole commands, and keeps the table of results."""

import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

from tests.lab.user import User

HEADINGS = ("WHAT", "MEASURED", "TO PEER", "TO FLOOR", "OVERHEAD", "AT MOST", "VERDICT")
CONSTANT_MEMORY = 1.2
"""The most that a peak may grow by with many times the data. Buffers fill, and allocators vary."""


class WholeCommand(float):
    """Seconds from the start of a process to its exit."""


class Bench:
    def __init__(self, folder, runs, scale, skypilot, dstack):
        self.folder, self.runs, self.rows = folder, runs, []
        self.scale = scale
        """Multiplies every size. The targets are for the usual sizes only."""
        self.skypilot, self.dstack = skypilot, dstack
        self.user = self.new_user("quick")
        peer = skypilot.user(folder / "yardstick")
        self.yardstick = self.time(peer, "--help", program=skypilot.program)
        self.python = self.time(self.user, "-c", "pass", program=[sys.executable])

    def new_user(self, name):
        return User(self.folder / name, patience=150 * self.scale)

    def time(self, user, *arguments, before=lambda: None, **options):
        """The median, after one run to warm the caches."""
        samples = []
        for _ in range(self.runs + 1):
            before()
            began = time.perf_counter()
            user(*arguments, stdout=subprocess.DEVNULL, **options)
            samples.append(time.perf_counter() - began)
        return WholeCommand(statistics.median(samples[1:]))

    def report(self, what, seconds, share=None, floor=None, limit=None):
        """A command's overhead is what it takes beyond the interpreter's start and the floor."""
        limit = limit or (share and share * self.yardstick)
        target = f"{share:.3f} Y" if share else f"{limit:.3g} s" if limit else ""
        overhead = seconds - (floor or 0) - self.python * isinstance(seconds, WholeCommand)
        floor = floor or self.python
        ratios = f"{seconds / self.yardstick:.3f} Y", f"{seconds / floor:.1f} x {floor:.3f} s"
        figures = f"{seconds:.3f} s", *ratios, f"{overhead:+.3f} s"
        self._add(what, figures, target, not limit or seconds <= limit)

    def report_count(self, what, number, limit):
        """For a figure that is no time, such as a ratio or a number of calls."""
        self._add(what, (f"{number:.3g}", "", "", ""), f"{limit:.3g}", number <= limit)

    def report_memory(self, what, megabytes, limit=None):
        figures = f"{megabytes:.1f} MB", "", "", ""
        self._add(what, figures, f"{limit} MB" if limit else "", not limit or megabytes < limit)

    def _add(self, what, figures, target, is_met):
        judged = (target, "met" if is_met else "MISSED") if target and self.scale == 1 else ("", "")
        self.rows.append([what, *figures, *judged])
        print(f"{what}:", *figures, sep="  ", file=sys.stderr)  # the table may be an hour away


def resident(pid):
    try:
        found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    except OSError:
        return 0
    return int(found[1]) / 1000 if found else 0
