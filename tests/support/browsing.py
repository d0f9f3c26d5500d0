"""The page in Chromium, as a person uses it. With SCREENSHOTS set to a folder, it saves there."""

import os
import shutil
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import async_playwright, expect

DESKTOP = {"width": 1280, "height": 860}
PHONE = {"width": 390, "height": 800}

# Whatever pokes out of the screen, unless it is inside something that is meant to scroll or clip.
_TOO_WIDE = """() => [...document.querySelectorAll("#app *")]
    .filter((node) => !node.parentElement.closest(".wide, .ledger, .clip, .track, pre"))
    .filter((node) => node.getBoundingClientRect().right > innerWidth + 1)
    .map((node) => node.outerHTML.slice(0, 80))"""


@asynccontextmanager
async def chromium():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed: sudo apt-get install chromium")
    expect.set_options(15_000)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program)
        yield browser
        await browser.close()


class Tab:
    """It notes every fault of the page's code, and every address that the page fetches."""

    def __init__(self, page, url):
        self.page, self.url = page, url
        self.faults, self.fetched = [], []
        page.set_default_timeout(15_000)
        page.on("pageerror", lambda error: self.faults.append(error.stack))
        page.on("console", self._note)
        page.on("request", lambda request: self.fetched.append(request.url))

    def _note(self, said):
        if "Security Policy" in said.text:
            self.faults.append(said.text)

    def check(self):
        elsewhere = [url for url in self.fetched if not url.startswith((self.url, "blob:"))]
        assert not (self.faults or elsewhere), (self.faults, elsewhere)

    def __call__(self, selector, **filters):
        return self.page.locator(selector, **filters)

    def button(self, name, within=None):
        return (within or self.page).get_by_role("button", name=name, exact=True)

    def field(self, label, within=None):
        return (within or self.page).get_by_label(label, exact=True)

    async def go(self, name):
        await self.page.get_by_role("link", name=name).first.click()

    async def shows(self, text):
        await expect(self("#app")).to_contain_text(text)

    async def send(self, text):
        await self.field("Message").fill(text)
        await self.page.keyboard.press("Enter")
        await expect(self(".bubble").last).to_have_text(text)

    async def look(self, name):
        """Nothing is wider than the screen, and the page follows the system's colours."""
        folder = os.environ.get("SCREENSHOTS")
        looks = [("dark", PHONE), ("light", DESKTOP)]
        colours = set()
        for scheme, size in [("light", PHONE), ("dark", DESKTOP)] * bool(folder) + looks:
            await self.page.emulate_media(color_scheme=scheme)
            await self.page.set_viewport_size(size)
            too_wide = await self.page.evaluate(_TOO_WIDE)
            assert not too_wide, too_wide
            colours.add(await self.page.evaluate("getComputedStyle(document.body).backgroundColor"))
            if folder:
                path = f"{folder}/{name}-{scheme}-{size['width']}.png"
                await self.page.screenshot(path=path, animations="disabled")
        assert len(colours) == 2
