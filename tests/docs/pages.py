"""Reads the manual: its pages and their fenced blocks."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
FENCED = re.compile(r"^ *```\w*\n(.*?)^ *```$", re.M | re.S)


class Block(NamedTuple):
    page: str
    text: str


BLOCKS = [Block(page.name, text) for page in PAGES for text in FENCED.findall(page.read_text())]
# The smoke test makes these calls, against every build of the server.
GRPCURL_BLOCKS = [block for block in BLOCKS if block.text.startswith("$ grpcurl ")]


def find(page, start):
    """The one block of `page` that begins with `start`, indentation aside."""
    found = [b for b in BLOCKS if b.page == page and b.text.lstrip().startswith(start)]
    assert len(found) == 1, f"{len(found)} blocks of {page} begin with {start!r}"
    return found[0]
