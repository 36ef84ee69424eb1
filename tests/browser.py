"""A real browser. Import the fixture into a folder's conftest.py: `from tests.browser import browser`."""

import asyncio
import shutil
from functools import cache
from types import SimpleNamespace

import pytest
from django.conf import settings
from django.test import Client

PROGRAMS = ("chromium", "chromium-browser", "google-chrome")
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1",
]
LIGHT = ["--disable-gpu", "--disable-software-rasterizer"]  # An emulated GPU only costs processor time.
WIDE, PHONE = {"width": 1360, "height": 860}, {"width": 390, "height": 800}


@cache
def _launch(config):
    """One browser for the whole run, and the event loop that Playwright drives it with."""
    program = next(filter(None, map(shutil.which, PROGRAMS)), None) or pytest.skip("needs chromium")
    api = pytest.importorskip("playwright.sync_api", reason="needs playwright")
    playwright = api.sync_playwright().start()
    loop = asyncio.get_running_loop()
    try:
        chromium = playwright.chromium.launch(executable_path=program, args=[*OFFLINE, *LIGHT])
    finally:
        asyncio._set_running_loop(None)
    api.expect.set_options(timeout=60_000)

    def stop():
        asyncio._set_running_loop(loop)
        chromium.close()
        playwright.stop()
        asyncio._set_running_loop(None)

    config.add_cleanup(stop)
    return chromium, loop


def _no_loop():
    raise RuntimeError("no running event loop")


class Browser:
    """`problems` gathers CSP violations, script errors and console errors. Any that remain fail the test."""

    def __init__(self, chromium, request):
        self.chromium, self.request = chromium, request
        self.problems, self.contexts = [], []

    def open(self, user=None, *, url=None, phone=False, dark=False, **options):
        """A page in a new profile, signed in as `user`. Paths are relative to `url`, or to `live_server`."""
        url = url or self.request.getfixturevalue("live_server").url
        context = self.chromium.new_context(
            base_url=url,
            color_scheme="dark" if dark else "light",
            **{"timezone_id": "UTC", "locale": "en-GB", "viewport": PHONE if phone else WIDE, **options},
        )
        self.contexts.append(context)
        context.set_default_timeout(60_000)
        if user is not None:
            client = Client()
            client.force_login(user, "django.contrib.auth.backends.ModelBackend")
            name = settings.SESSION_COOKIE_NAME
            context.add_cookies([{"name": name, "value": client.cookies[name].value, "url": url}])
        page = context.new_page()
        page.on("console", self._heard)
        page.on("pageerror", lambda error: self.problems.append(str(error)))
        return page

    def _heard(self, message):
        # Chromium reports CSP violations here. A 403 or 404 of the page itself is the test's own business.
        own_status = "status of 4" in message.text and message.location["url"] == message.page.url
        if message.type == "error" and not own_status:
            self.problems.append(f"{message.text} ({message.location['url']})")

    def check(self, page, schemes=("light", "dark")):
        """Fail on a serious or critical axe finding in either scheme, or on a page wider than its window."""
        from axe_playwright_python.sync_playwright import Axe

        page.wait_for_load_state()
        if not page.evaluate("'axe' in window"):
            page.evaluate(Axe().axe_script)
        was = "dark" if page.evaluate("matchMedia('(prefers-color-scheme: dark)').matches") else "light"
        for index, scheme in enumerate(schemes):
            page.emulate_media(color_scheme=scheme)
            # Only colour differs between the schemes. Preloading is axe's own fetch of the stylesheet.
            only = {"runOnly": ["color-contrast", "link-in-text-block"]} if index else {}
            options = {"resultTypes": ["violations"], "preload": False, **only}
            found = page.evaluate("options => axe.run(options).then(all => all.violations)", options)
            serious = [
                (finding["id"], [node["html"][:160] for node in finding["nodes"][:3]])
                for finding in found
                if finding["impact"] in ("serious", "critical")
            ]
            assert not serious, f"{page.url} in {scheme}: {serious}"
        page.emulate_media(color_scheme=was)
        spill = page.evaluate("document.documentElement.scrollWidth - innerWidth")
        assert spill <= 0, f"{page.url} is {spill} px wider than its window."
        assert not self.problems, self.problems


@pytest.fixture
def browser(request, transactional_db):
    """Playwright leaves its loop marked as running. Django would refuse queries, or make them on a second
    connection, so the mark is hidden from Django during the test and removed after it."""
    chromium, loop = _launch(request.config)
    opened = Browser(chromium, request)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("django.utils.asyncio.get_running_loop", _no_loop)
        patch.setattr("asgiref.local.asyncio", SimpleNamespace(get_running_loop=_no_loop))
        asyncio._set_running_loop(loop)
        try:
            yield opened
            for context in opened.contexts:
                context.close()
        finally:
            asyncio._set_running_loop(None)
    assert not opened.problems, opened.problems
