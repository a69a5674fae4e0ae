"""Ways to drive the console in Chromium."""

from contextlib import asynccontextmanager

from playwright.async_api import async_playwright, expect

from tests.storage.servers import program

expect.set_options(timeout=60_000)


@asynccontextmanager
async def console(client, key=None, at="", **options):
    """The page, which must raise no error and fetch nothing from elsewhere."""
    origin, chromium, faults = str(client.base_url).rstrip("/"), program("chromium"), []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium)
        page = await browser.new_page(**options)
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
        page.on("request", lambda sent: sent.url.startswith(origin) or faults.append(sent.url))
        await page.goto(f"{origin}/console#{at}")
        if key:
            await sign_in(page, key)
        yield page
        await browser.close()
    assert faults == []


async def press(within, name):
    await within.get_by_role("button", name=name, exact=True).click()


async def sign_in(page, key):
    await page.get_by_label("API key").fill(key)
    await press(page, "Open")


async def visit(page, name):
    await page.get_by_role("navigation").get_by_role("link", name=name).click()


def card(page, name):
    return page.get_by_role("region", name=name, exact=True)


def row(page, words):
    return page.locator("tbody tr", has_text=words)


async def search(page, words):
    await page.get_by_role("searchbox").fill(words)
    await press(page, "Search")


async def look_up(page, **fields):
    for name, value in fields.items():
        await page.locator(f"[name={name}]").fill(value)
    await press(page, "Look up")
    return card(page, "Result")
