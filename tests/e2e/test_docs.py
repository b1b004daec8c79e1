"""The manual names only pages, sections, commands and flags that exist."""

import re

import pytest

from lab.commands import gapwatch
from lab.proxy import ROOT

pytestmark = pytest.mark.operator

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    links = [(page.name, page.parent / path if path else page, anchor) for page in PAGES
             for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())]
    assert links
    assert [(name, target.name, anchor) for name, target, anchor in links
            if not target.exists() or anchor and anchor not in anchors(target)] == []


def test_every_command_has_the_flags_that_it_is_shown_with():
    text = "".join(page.read_text() for page in PAGES).replace("\\\n", " ")
    shown = re.findall(r"(?:^|`|-- )gapwatch ([a-z]+)((?: [^`#\n]*)?--[^`#\n]*)", text, re.M)
    assert shown
    for command, rest in shown:
        known = re.findall(r"--[a-z-]+", gapwatch(command, "--help").stdout)
        assert set(re.findall(r"--[a-z-]+", rest)) <= set(known), f"gapwatch {command}{rest}"
