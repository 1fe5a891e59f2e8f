"""Headless Chromium, from the PATH, set up to download nothing and to report to nobody."""

import io
import json
import os
import shutil
from contextlib import contextmanager

import pytest
from PIL import Image

SWITCHES = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --window-size=1200,900"
)


class Browser:
    def __init__(self, driver, folder):
        self.driver, self._page = driver, folder / "page.html"

    def open(self, html):
        self.requests(), self.errors()  # Reading the logs empties them.
        self._page.write_text(html, "utf-8")
        self.driver.get(self._page.as_uri())

    def each(self, selector, expression="one.textContent.replace(/\\s+/g, ' ').trim()"):
        script = f"return [...document.querySelectorAll(arguments[0])].map(one => {expression})"
        return self.driver.execute_script(script, selector)

    def requests(self):
        """For anything but the page itself and what it holds."""
        log = self.driver.get_log("performance")
        events = [json.loads(entry["message"])["message"] for entry in log]
        sent = [event["params"] for event in events if event["method"].endswith("WillBeSent")]
        urls = [
            one["request"]["url"] for one in sent if not one["documentURL"].startswith("chrome")
        ]
        return [url for url in urls if url != self._page.as_uri() and not url.startswith("data:")]

    def errors(self):
        return [entry["message"] for entry in self.driver.get_log("browser")]

    def photograph(self):
        height = self.driver.execute_script("return document.documentElement.scrollHeight")
        self.driver.set_window_size(1200, min(height, 4000) + 150)
        return Image.open(io.BytesIO(self.driver.get_screenshot_as_png()))


@contextmanager
def chromium(folder):
    webdriver = pytest.importorskip("selenium.webdriver")
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("chromium and chromedriver are not on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    for switch in [*SWITCHES.split(), f"--user-data-dir={folder / 'profile'}"]:
        options.add_argument(switch)
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    # Given the driver's path, Selenium does not start its manager, which downloads and reports.
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as started:
        yield Browser(started, folder)
