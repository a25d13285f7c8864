"""Links between the pages lead to a file, and to a heading in it."""

import re

import pytest

from support.pages import PAGES, prose_of
from support.programs import ROOT


def anchors_of(path):
    headings = re.findall(r"^#+ (.+)$", prose_of(path), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    name, _, anchor = link.partition("#")
    path = (ROOT / page).parent / name if name else ROOT / page
    return path.exists() and (not anchor or anchor in anchors_of(path))


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose_of(page)))
    assert [link for link in links if not leads_somewhere(page, link)] == []


def test_the_readme_links_every_page():
    assert [page for page in PAGES[1:] if f"]({page})" not in prose_of("README.md")] == []
