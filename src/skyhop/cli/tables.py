"""Fits a table to a terminal. In a pipe, every column stays and a row is one line."""

import textwrap
from collections.abc import Sequence

import click

from skyhop.base import wording

_SPARED_FIRST = (
    *("COMPUTE/H", "COMPUTE", "RECOVERIES", "SUBMITTED", "LAUNCHED"),
    *("vCPUS", "MEMORY", "RAN FOR", "RESOURCES"),
    *("USED", "MADE", "PERSISTENT", "MADE BY", "FOLDER"),
)
_PROSE = ("NOTE", "REASON", "")
_NARROWEST_PROSE = 30
_BRIEF = 15
"""Notes no longer than this stay beside their rows, at the cost of a column."""
_COLOURS = {
    **dict.fromkeys(
        ["UP", "SUCCEEDED", "RUNNING", "READY", "REMOVED", "ADOPTED", "enabled"], "green"
    ),
    **dict.fromkeys(
        ["FAILED", "FAILED_SETUP", "FAILED_DRIVER", "UNKNOWN", "TERMINATING", "HALTED"], "red"
    ),
    **dict.fromkeys(["FAILED_PRECHECKS", "FAILED_NO_RESOURCE", "FAILED_CONTROLLER"], "red"),
    **dict.fromkeys(["STARTING", "RECOVERING", "CANCELLING"], "yellow"),
    **dict.fromkeys(["INIT", "PENDING", "SETTING_UP", "STOPPING", "LEFTOVER"], "yellow"),
}


def for_terminal(
    headings: Sequence[str], rows: Sequence[Sequence[str]], width: int, *, coloured: bool
) -> str:
    """Leaves out the columns that matter least, and wraps a last one that is prose."""
    has_prose = headings[-1] in _PROSE
    kept, spared = list(range(len(headings) - has_prose)), []
    spare = [headings.index(name) for name in _SPARED_FIRST if name in headings]
    notes = [wording.one_line(row[-1]) if has_prose else "" for row in rows]
    longest = max(map(len, notes), default=0)
    room = width - longest - 2 if 0 < longest <= _BRIEF else width
    while True:
        cells = [[row[n] for n in kept] for row in rows]
        heading, *lines = wording.table([headings[n] for n in kept], cells).split("\n")
        used = max(map(len, [heading, *lines]))
        if used <= room or not spare:
            break
        kept.remove(spare[0])
        spared.append(headings[spare.pop(0)])
    is_beside = width - used - 2 >= min(_NARROWEST_PROSE, max(map(len, [headings[-1], *notes])))
    margin = used + 2 if is_beside else 4
    title = (heading.ljust(margin) + headings[-1]).rstrip() if has_prose and is_beside else heading
    shown = [click.style(title, bold=True) if coloured else title]
    for line, note in zip(lines, notes, strict=True):
        rest = textwrap.wrap(note, max(width - margin, 20), break_on_hyphens=False)
        first = line.ljust(margin) + rest.pop(0) if rest and is_beside else line
        shown.append(_with_colour(first, heading.find("STATUS")) if coloured else first)
        shown += [" " * margin + each for each in rest]
    if spared:
        shown += textwrap.wrap(f"(A wider terminal, or a pipe, adds {', '.join(spared)}.)", width)
    return "\n".join(shown)


def _with_colour(line: str, start: int) -> str:
    word = line[start:].partition(" ")[0] if start >= 0 else ""
    if word not in _COLOURS:
        return line
    return line[:start] + click.style(word, fg=_COLOURS[word]) + line[start + len(word) :]
