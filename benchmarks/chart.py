"""Times as bars on a logarithmic scale, in an SVG that suits light and dark pages."""

import math

_COLOURS = {"Skyhop": "#1f8a70", "SkyPilot": "#8a93a3", "dstack": "#c9a24a"}
_LEFT, _DECADE, _BAR, _WIDTH = 180, 130, 15, 760
_LEAST = 0.01


def bars(seconds):
    """From what was timed, to who took how long."""
    shapes, y = [], 44
    for what, found in seconds.items():
        shapes.append(_text(_LEFT - 10, y + 4 + _BAR * len(found) / 2, what, "end"))
        for name, taken in found.items():
            shapes.append(_bar(_LEFT, y, _x(taken) - _LEFT, name))
            shapes.append(_text(_x(taken) + 5, y + 11, label(taken)))
            y += _BAR
        y += 10
    frame = []
    for tick in (0.01, 0.1, 1, 10, 100):
        frame.append(f'<path d="M{_x(tick):.0f} 38V{y}" stroke="#888" stroke-opacity=".3"/>')
        frame.append(_text(_x(tick), y + 16, f"{tick:g} s", "middle"))
    for place, name in enumerate(_COLOURS):
        left = _LEFT + 110 * place
        frame += [_bar(left, 12, 13, name), _text(left + 19, 23, name)]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{y + 26}" '
            'font-family="sans-serif" font-size="12" fill="#768089">',
            "<title>Seconds for each command, on a logarithmic scale</title>",
            *frame,
            *shapes,
            "</svg>\n",
        ]
    )


def label(seconds):
    """For the table too, so that no figure is rounded twice."""
    return f"{seconds:.{2 if seconds < 10 else 1}f} s"


def _x(seconds):
    return _LEFT + _DECADE * math.log10(max(seconds, _LEAST) / _LEAST)


def _bar(x, y, width, name):
    size = f'width="{width:.0f}" height="{_BAR - 2}"'
    return f'<rect x="{x}" y="{y}" {size} rx="2" fill="{_COLOURS[name]}"/>'


def _text(x, y, words, anchor="start"):
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>'
