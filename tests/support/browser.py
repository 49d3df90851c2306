"""Headless Chromium, kept off the network."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support.programs import program

LOCAL = ("http://127.0.0.1:", "data:", "blob:http://127.0.0.1:")
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def chromium():
    path = program("chromium")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=FLAGS)
        yield browser
        browser.close()


@contextmanager
def watched_page(browser, **options):
    """Fails the test if a script raises, or if anything is asked of another machine. It accepts dialogs."""
    page, faults = browser.new_page(**options), []
    page.set_default_timeout(60_000)
    page.on("pageerror", faults.append)
    page.on("request", lambda asked: asked.url.startswith(LOCAL) or faults.append(asked.url))
    page.on("dialog", lambda dialog: dialog.accept())
    yield page
    page.close()
    assert faults == []
