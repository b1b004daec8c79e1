"""A real Chromium for the page. SCREENSHOTS names a folder that gets a picture of each state."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import pytest
from playwright.sync_api import Browser, Locator, Page, expect, sync_playwright

from lab.cache import KAFKA, jars
from lab.jvm import java
from lab.proxy import BINARY
from lab.wait import PATIENCE, until

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert chromium, "install chromium, or set CHROMIUM"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser: Browser) -> Iterator[Page]:
    """Fails on a script error, a breach of the content security policy, or a request that leaves loopback."""
    faults: list[object] = []
    context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
    context.set_default_timeout(PATIENCE * 1000)
    opened = context.new_page()
    opened.on("pageerror", lambda error: faults.append(error))
    opened.on("console", lambda line: None if "Failed to load resource" in line.text else faults.append(line.text))
    opened.on("request", lambda sent: None if sent.url.startswith("http://127.0.0.1:") else faults.append(sent.url))
    yield opened
    context.close()
    assert faults == []


def look(page: Page, name: str) -> None:
    """The view fits a desk in the light and a phone in the dark."""
    backgrounds = set()
    devices: list[tuple[str, int, Literal["dark", "light"]]] = [("phone", 360, "dark"), ("desk", 1280, "light")]
    for device, width, scheme in devices:
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=scheme)
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=Path(folder) / f"{name}-{device}.png", full_page=True)
        assert page.evaluate("() => document.documentElement.scrollWidth") <= width, f"{name} overflows a {device}"
        backgrounds.add(page.evaluate("() => getComputedStyle(document.documentElement).backgroundColor"))
    assert len(backgrounds) == 2


def headline(page: Page) -> Locator:
    return page.get_by_role("heading", level=1)


def run_copied(page: Page, words: str, folder: Path) -> str:
    """Copies the command that has `words`, runs the clipboard in a shell in `folder`, and gives its output."""
    command = page.locator(".command").filter(has_text=words)
    shown = command.locator("pre").text_content() or ""
    command.get_by_role("button").click()
    until(lambda: page.evaluate("() => navigator.clipboard.readText()") == shown)
    tool = " ".join(java(f"'{jars(KAFKA)}'", "org.apache.kafka.tools.TransactionsCommand"))
    programs = f'gapwatch() {{ {BINARY} "$@"; }}\nkafka-transactions.sh() {{ {tool} "$@"; }}\n'
    return subprocess.run(["bash", "-ec", programs + shown], cwd=folder, check=True, stdout=subprocess.PIPE,
                          text=True).stdout
