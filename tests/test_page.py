"""The web page, in Chromium. With SCREENSHOTS set to a folder, it saves what it sees there."""

import asyncio
import os
import shutil

import pytest
from playwright.async_api import async_playwright, expect
from support.replies import Say, use
from support.services import serving
from support.shop import effects, refund

from plainloop import Agent, tool

ANSWER = """Order **A1** is refunded.

| Item | Paid | Refunded |
|---|---|---|
| Kettle | €35 | €30 |

- The money arrives in *three* days.
- Quote `A1` if you write to us."""


@pytest.fixture
async def user(provider, store):
    @tool(read_only=True)
    async def find_order(order_id: str):
        await asyncio.sleep(30 * (order_id == "slow"))
        return {"id": order_id, "item": "kettle", "paid": 35}

    agent = Agent(provider.model("anthropic"), tools=[find_order, refund], name="support")
    async with serving({"support": agent}, store) as user:
        yield user


@pytest.fixture
async def page(user):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed: sudo apt-get install chromium")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium)
        page = await browser.new_page(viewport={"width": 1000, "height": 720})
        page.ana, faults, fetched = user(), [], []
        page.on("pageerror", faults.append)
        page.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
        page.on("request", lambda request: fetched.append(request.url))
        page.set_default_timeout(15_000)
        expect.set_options(15_000)
        await page.goto(page.ana.url)
        for key in ("wrong", page.ana.key):
            await page.get_by_label("Key").fill(key)
            await page.keyboard.press("Enter")
            await expect(
                page.get_by_text("Give a valid key" if key == "wrong" else "New chat")
            ).to_be_visible()
        yield page
        await browser.close()
    assert faults == [] and all(url.startswith(page.ana.url) for url in fetched)


async def send(page, text):
    await page.get_by_label("Message").fill(text)
    await page.keyboard.press("Enter")


async def look(page, name):
    """Nothing is wider than a phone, and the page follows the system's colours."""
    backgrounds = set()
    for scheme, width in (("dark", 390), ("light", 1000)):
        await page.emulate_media(color_scheme=scheme)
        await page.set_viewport_size({"width": width, "height": 720})
        assert await page.evaluate("document.documentElement.scrollWidth") <= width
        backgrounds.add(await page.evaluate("getComputedStyle(document.body).backgroundColor"))
        if folder := os.environ.get("SCREENSHOTS"):
            await page.screenshot(path=f"{folder}/{name}-{scheme}.png")
    assert len(backgrounds) == 2


async def test_a_chat_is_approved_inspected_forked_and_charted(provider, page):
    press = lambda name: page.get_by_role("button", name=name, exact=True)  # noqa: E731
    provider.script(
        Say("I will look the order up first.", [use("find_order", order_id="A1")]),
        use("refund", to="A1", amount=35),
        ANSWER,
        Say(calls=[use("refund", to="A1", amount=5)]),
        "Another ending.",
    )
    await send(page, "My kettle arrived broken. Please refund order A1.")
    await expect(page.locator(".call")).to_contain_text('find_order(order_id="A1")')
    await expect(page.locator("#waiting")).to_have_text("1")
    await look(page, "waiting")

    await page.get_by_role("link", name="Approvals").click()
    await expect(page.get_by_role("heading", name="Approvals")).to_be_visible()
    await press("Edit").click()
    for amount, outcome in (('"lots"', "valid integer"), ("30", "Nothing is waiting")):
        await page.get_by_label("Arguments").fill(f'{{"to": "A1", "amount": {amount}}}')
        await look(page, "inbox")
        await press("Approve").click()
        await expect(page.get_by_text(outcome)).to_be_visible()
    await page.go_back()
    await expect(page.locator("td").last).to_have_text("€30")
    assert effects() == ["refund A1 30 ana"]
    await send(page, "Thanks. What about the 5 euros for postage?")
    await expect(press("Deny")).to_be_visible()
    await look(page, "chat")

    await page.get_by_role("link", name="Sessions").click()
    await expect(page.locator(".list")).to_contain_text("waiting")
    await look(page, "sessions")
    await page.locator(".list a").click()
    await expect(press("Request")).to_have_count(4)
    await look(page, "timeline")
    await press("Request").nth(1).click()
    await press("Exact bytes").click()
    assert await page.locator("dialog pre").text_content() == provider.requests[1].raw.decode()
    await look(page, "request")
    await press("Close").click()
    await press("Fork here").first.click()
    await press("Resume").click()
    await expect(page.get_by_text("Another ending.")).to_be_visible()

    await page.get_by_role("link", name="Usage").click()
    today = (await page.ana.get("/v1/usage"))["data"][-1]
    tokens = today["input_tokens"] + today["output_tokens"]
    await expect(page.locator(".figure").first).to_have_text(f"{tokens:,}")
    await look(page, "usage")


async def test_text_stays_text_and_steps_show_while_they_run(provider, page):
    markup = f"<img src={provider.url}/a onerror=alert(1)><b>bold</b>"
    links = f"![pixel]({provider.url}/b) [go](javascript:alert(1))"
    provider.script(
        Say(markup, [use("find_order", order_id=markup)]),
        use("refund", to=f"{markup}\u202e", amount=2**60 + 1),
        lambda request: f"{markup} {links}",
        use("find_order", order_id="slow"),
    )
    await send(page, markup)
    await expect(page.locator(".approval pre")).to_contain_text("</b>\\u202e")
    await expect(page.locator(".approval pre")).to_contain_text(str(2**60 + 1))
    await page.get_by_role("button", name="Deny").click()
    await expect(page.locator(".prose")).to_contain_text(f"{markup} [image: pixel] [go](javascript")
    await send(page, "Next")
    await expect(page.locator(".call .badge").last).to_have_text("running")
    await page.reload()
    await expect(page.locator(".call .badge").last).to_have_text("running")
    await page.get_by_role("button", name="Stop").click()
    await expect(page.get_by_text("The run was cancelled.")).to_be_visible()
    await expect(page.locator(".call .badge").last).to_have_text("cancelled")
    for view in (None, "Timeline", "Sessions"):
        if view:
            await page.get_by_role("link", name=view).click()
        await expect(page.locator("main")).to_contain_text("<img src")
        await expect(page.locator("main img, main b, main a[href^=javascript]")).to_have_count(0)
