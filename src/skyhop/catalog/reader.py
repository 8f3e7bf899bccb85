"""Reads a `vms.csv` in SkyPilot's format, by header name."""

import csv
import io
import math
import re
from collections.abc import Iterator
from pathlib import Path

from skyhop.base.errors import InputError
from skyhop.base.text import read_text
from skyhop.catalog.offers import Offer, Place

MOST_MEGABYTES = 256

_MACHINE = (
    *("InstanceType", "AcceleratorName", "AcceleratorCount", "vCPUs", "MemoryGiB", "GpuInfo"),
    *("LocalDiskType", "NVMeSupported", "LocalDiskSize", "LocalDiskCount"),
)
_PLACE = ("Region", "AvailabilityZone", "Price", "SpotPrice")
_REQUIRED = ("InstanceType", "Region", "Price")
_NO_VALUE = {"", "nan", "n/a", "#n/a", "na", "null", "none", "-"}
_TITLE_LINES = 20


def read_offers(path: Path) -> list[Offer]:
    """Of two rows for one machine and place, the lower price counts."""
    places: dict[tuple[str, ...], dict[tuple[str, str], Place]] = {}
    first_lines: dict[tuple[str, ...], int] = {}
    table = _Table(path)
    for line, cells in table.rows():
        machine, (region, zone, price, spot) = tuple(cells[: len(_MACHINE)]), cells[len(_MACHINE) :]
        if not region or not (machine[0] or machine[1]):
            raise table.error(
                line, "the row needs a Region, and an InstanceType or AcceleratorName."
            )
        first_lines.setdefault(machine, line)
        # A spot price of zero is how some catalogs say that there is none.
        prices = table.number(price, "Price", line), table.number(spot, "SpotPrice", line) or None
        known = places.setdefault(machine, {})
        if other := known.get((region, zone)):
            prices = _lower(prices[0], other.price), _lower(prices[1], other.spot_price)
        known[region, zone] = Place(region, zone or None, *prices)
    return [
        _offer(
            dict(zip(_MACHINE, machine, strict=True)),
            tuple(found.values()),
            table,
            first_lines[machine],
        )
        for machine, found in places.items()
    ]


def _lower(one: float | None, other: float | None) -> float | None:
    return min(one, other) if one and other else one or other


def _offer(row: dict[str, str], places: tuple[Place, ...], table: "_Table", line: int) -> Offer:
    def number(column: str) -> float | None:
        return table.number(row[column], column, line)

    count = number("AcceleratorCount") or 0
    accelerator = row["AcceleratorName"] if count else None
    mebibytes = re.search(r"SizeInMiB\W+([0-9]+)", row["GpuInfo"])
    is_nvme = row["NVMeSupported"].lower() == "true"
    return Offer(
        instance_type=row["InstanceType"],
        places=places,
        vcpus=number("vCPUs"),
        memory_gb=number("MemoryGiB"),
        accelerator=accelerator or None,
        accelerator_count=count if accelerator else 0,
        accelerator_memory_gb=int(mebibytes[1]) / 1024 if mebibytes else None,
        local_disk_mode="nvme" if is_nvme else row["LocalDiskType"].lower() or None,
        local_disk_gb=(number("LocalDiskSize") or 0) * (number("LocalDiskCount") or 1),
    )


def _column_key(name: str) -> str:
    return re.sub(r"[^a-z]", "", name.lower())


class _Table:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._text = read_text(path, MOST_MEGABYTES)
        self._header_line, self._delimiter = self._find_header()

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """The cells of the columns that we use, in our order."""
        lines = io.StringIO(self._text)
        for _ in range(self._header_line):
            next(lines)
        reader = csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True, strict=True)
        try:
            header = next(reader)
            keys = [_column_key(name) for name in header]
            wanted = map(_column_key, (*_MACHINE, *_PLACE))
            columns = [keys.index(key) if key in keys else -1 for key in wanted]
            needed = 1 + max(keys.index(_column_key(name)) for name in _REQUIRED)
            for cells in reader:
                line = reader.line_num + self._header_line
                if cells == header or not "".join(cells).strip() or cells[0].startswith("#"):
                    continue
                # Only a last column that we don't use may spill over, as Azure's `V1,V2` does.
                spills = any(cells[len(keys) :]) and len(keys) - 1 in columns
                if spills or len(cells) < needed:
                    raise self.error(
                        line, f"the row has {len(cells)} cells under {len(keys)} headings."
                    )
                cells += [""] * max(1, len(keys) - len(cells) + 1)  # [-1] is an absent column
                values = [cells[column].strip() for column in columns]
                yield line, ["" if value.lower() in _NO_VALUE else value for value in values]
        except csv.Error as error:
            raise self.error(reader.line_num + self._header_line, f"{error}.") from None

    def number(self, text: str, column: str, line: int) -> float | None:
        if not text:
            return None
        digits = text.strip("$ \xa0")
        # 1,234 may be a thousand or a little over one, so it is refused.
        if self._delimiter != "," and not re.fullmatch(r"[1-9][0-9]{0,2},[0-9]{3}", digits):
            digits = digits.replace(",", ".")
        try:
            value = float(digits)
        except ValueError:
            value = math.nan
        if not 0 <= value < math.inf:
            raise self.error(line, f"{column} is {text[:40]!r}, not a plain number such as 1234.5.")
        return value

    def error(self, line: int, message: str) -> InputError:
        return InputError(
            f"{self._path}:{line}: {message}", "Mend the row, or replace the catalog."
        )

    def _find_header(self) -> tuple[int, str]:
        required = set(map(_column_key, _REQUIRED))
        for number, line in enumerate(self._text[:65536].split("\n")[:_TITLE_LINES]):
            for delimiter in ",;\t|":
                if required <= set(map(_column_key, line.split(delimiter))):
                    return number, delimiter
        raise InputError(
            f"{self._path} has no header with the columns {', '.join(_REQUIRED)}.",
            "It must be a price catalog in SkyPilot's CSV format.",
        )
