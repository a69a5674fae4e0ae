"""Importing an FAQ file, in Chromium."""

import io
import zipfile

import pytest
from openpyxl import Workbook
from playwright.async_api import expect

from tests.console.browser import card, console, press, row, sign_in, visit
from tests.console.support import ask
from tests.support import STORED, STORED_ZH, post

WORDING, SHIPPING = "How late can I send it back?", "Do you ship to <b>Canada</b>?"
FAQ = f"""Our FAQ

Question;Answer;Similar questions;Scope;Language;Owner
{STORED};30 days;{WORDING}|Refund window?;staff;;Ann
{SHIPPING};Within a week;;board;;
Is there parking?;Behind the shop;;;;
Is there a lift?;By the stairs;;staff;not a language;
Where is the manual?;{"long " * 8_000};;staff;;
"""


@pytest.fixture
def config():
    keys = [
        {"key": "staff-key", "roles": ["admin"], "scopes": ["staff"]},
        {"key": "reader-key", "roles": ["lookup"]},
    ]
    return {
        "server": {"max_body_bytes": 100_000},
        "tenants": {"acme": {"restricted_keys": keys, "max_bytes": 30_000}},
    }


def workbook(*rows):
    book, saved = Workbook(), io.BytesIO()
    for cells in rows:
        book.active.append(cells)
    book.save(saved)
    return saved.getvalue()


async def choose(page, name, data):
    file = {"name": name, "mimeType": "application/octet-stream", "buffer": data}
    await page.get_by_label("FAQ file").set_input_files(file)
    await press(page, "Import")


async def test_an_import_says_what_was_stored_and_what_was_refused(acme):
    chinese = f"问题\t答案\n{STORED_ZH}\t三十天\n".encode("gb18030")
    async with console(
        acme, "staff-key", "entries", viewport={"width": 390, "height": 800}
    ) as page:
        status, problem = page.get_by_role("status"), page.get_by_role("alert")
        for name, data, cause in (
            ("a.csv", b"Q,A\nIs it free?,Yes\nIs it far?,\n", "a.csv, line 3: has no answer"),
            ("b.xlsx", b"Q,A", "b.xlsx: is not a readable xlsx"),
            ("c.csv", b"x" * 100_001, "c.csv: is larger than the limit of 100,000 bytes"),
            (
                "问答.tsv",
                chinese,
                "问答.tsv, line 1: is not utf-8 text. Save it as UTF-8, or choose",
            ),
        ):
            await choose(page, name, data)
            await expect(problem).to_contain_text(cause)
            await expect(status).to_have_text("Nothing was stored.")
        assert (await ask(acme, "entries"))["items"] == []

        await choose(page, "faq.csv", FAQ.encode("utf-8-sig"))
        await expect(status).to_have_text("Stored 1 answer with 2 further wordings. Refused 4.")
        refused = page.get_by_role("group", name="Refused")
        await expect(row(refused, SHIPPING)).to_contain_text("must name one or more of: staff")
        await expect(row(refused, "parking")).to_contain_text("faq.csv, line 6")
        await expect(row(refused, "lift")).to_contain_text("language:")
        await expect(row(refused, "manual")).to_contain_text("max_bytes")
        await expect(card(page, "Import an FAQ")).to_contain_text("not read: Owner")
        await expect(row(card(page, "Entries"), "")).to_contain_text([STORED])
        assert await card(page, "Import an FAQ").evaluate("(e) => e.scrollWidth <= e.clientWidth")
        found = await post(acme, "lookup", query=WORDING, scope=["staff"])
        assert (found["reason"], found["answer"]) == ("exact", "30 days")
        assert not (await post(acme, "lookup", query=SHIPPING, scope=["board"]))["hit"]
        await visit(page, "Documents")
        await expect(card(page, "Import an FAQ")).to_have_count(0)
        await visit(page, "Entries")
        await expect(status).to_contain_text("Refused 4.")

        await press(page, "Sign out")
        await sign_in(page, "acme-key")
        await visit(page, "Entries")
        await page.get_by_label("Encoding").select_option("gb18030")
        await choose(page, "问答.tsv", chinese)
        await expect(row(card(page, "Entries"), STORED_ZH)).to_contain_text("三十天")

        sheet = workbook(["Question", "Answer", "Scope"], [SHIPPING, "Within a week", "board"])
        await page.route("**/api/store", lambda route: route.abort(), times=1)
        await choose(page, "faq.xlsx", sheet)
        await expect(card(page, "Import an FAQ")).to_contain_text("row 2, with 1 answer left")
        await press(page, "Import")
        await expect(status).to_have_text("Stored 1 answer with 0 further wordings. Refused 0.")
        assert (await post(acme, "lookup", query=SHIPPING, scope=["board"]))["hit"]


async def test_the_service_holds_an_import_to_its_limits_and_its_role(acme, connect):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", bytes(33 << 20))
    many = b"Q,A\n" + b"".join(b"%d,no\n" % n for n in range(10_001))
    reader = connect("reader-key")
    for client, name, data, status, words in (
        (acme, "a.csv", b"Q,A\nIs it free?,Yes", 200, "Is it free?"),
        (reader, "a.csv", b"Q,A\nIs it free?,Yes", 403, "admin"),
        (acme, "a.csv", b"x" * 100_001, 413, "100000 bytes"),
        (acme, "a.xlsx", packed.getvalue(), 422, "32 MiB"),
        (acme, "a.csv", many, 422, "10,000 answers"),
    ):
        response = await client.post("/console/api/faq", params={"name": name}, content=data)
        assert (response.status_code, words in response.text) == (status, True), response.text[:200]
    await ask(reader, "store", 403, query=STORED, answer="30 days")
