"""The page, in real Chromium."""

import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.media.tagged import by_pillow
from tpcnet.parity.probes import dark_photo

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])


def choose(page, name, content):
    page.set_input_files("#file", {"name": name, "mimeType": "image/png", "buffer": content})


def test_by_keyboard_from_choosing_to_downloading(browser, server, encoded, tmp_path):
    page, requested, faults = browser.new_page(), [], []
    page.on("request", lambda request: requested.append(request.url))
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", faults.append)
    # Playwright does not wait for its interception to begin, so a key press could outrun it.
    page.on("filechooser", lambda chooser: None)
    page.goto(server.url)
    (path := tmp_path / "<i>night.png").write_bytes(encoded((60, 90)))
    with page.expect_file_chooser() as chooser:
        page.keyboard.press("Tab")
        page.keyboard.press("Space")
    chooser.value.set_files(path)
    expect(page.get_by_role("status").first).to_have_text("<i>night.png, at strength 1")
    for key in "Tab", "ArrowLeft", "Tab", "ArrowLeft", "ArrowLeft":
        page.keyboard.press(key)
    expect(page.locator("#status")).to_contain_text("at strength 0.8")
    assert "51%" in page.locator("#before").evaluate("image => getComputedStyle(image).clipPath")
    page.keyboard.press("Tab")
    with page.expect_download() as download:
        page.keyboard.press("Enter")
    expected = server.client.post("/enhance?strength=0.8", content=path.read_bytes()).content
    assert Path(download.value.path()).read_bytes() == expected
    assert all(url.removeprefix("blob:").startswith(server.url) for url in requested)
    assert not faults


def test_on_a_phone_with_a_dropped_heic_and_then_a_bad_file(browser, server, encoded):
    page = browser.new_page(viewport={"width": 360, "height": 740}, has_touch=True, is_mobile=True)
    page.goto(server.url)
    drop = """bytes => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array(bytes)], "a".repeat(90) + ".heic"));
        document.dispatchEvent(new DragEvent("drop", { dataTransfer }));
        return document.getElementById("progress").checkVisibility();  // later, it may be done
    }"""
    assert page.evaluate(drop, list(encoded((200, 500), ".heic")))
    expect(page.locator("#before")).to_have_js_property("naturalWidth", 500)
    expect(page.locator("#after")).to_have_js_property("naturalWidth", 500)
    assert page.locator("#download").get_attribute("download").endswith("-enhanced.heic")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.tap("#split", position={"x": 40, "y": 40})
    assert int(page.input_value("#split")) < 20
    choose(page, "notes.png", b"hello")
    expect(page.get_by_role("alert")).to_contain_text("notes.png: the photo is not a JPEG")
    expect(page.locator("#result")).to_be_hidden()


def test_it_asks_for_the_token(browser, serving, encoded):
    with serving(token="0123456789abcdef") as server:
        page = browser.new_page()
        page.goto(server.url)
        choose(page, "a.png", encoded())
        expect(page.locator("#token")).to_be_focused()
        page.keyboard.type("0123456789abcdef\n")
        expect(page.locator("#download")).to_be_visible()


def test_both_halves_are_the_same_way_up_and_a_note_is_shown(browser, server):
    xmp = b'<rdf:Description tiff:Orientation="6"/>'
    page = browser.new_page()
    page.goto(server.url)
    choose(page, "a.jpg", by_pillow(dark_photo((20, 30)), "jpeg", xmp=xmp, icc_profile=b"junk"))
    expect(page.locator("#status")).to_contain_text("profile that is damaged; it was ignored")
    for half in "#before", "#after":
        expect(page.locator(half)).to_have_js_property("naturalHeight", 30)
