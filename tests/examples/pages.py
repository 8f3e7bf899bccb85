"""The manual's pages, and their blocks of code."""

import re
import textwrap

from tests.lab.user import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def blocks(page, language):
    found = re.findall(rf"^ *```{language}\n(.*?)^ *```", page.read_text(), re.M | re.S)
    return list(map(textwrap.dedent, found))
