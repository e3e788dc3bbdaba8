"""Headless Chromium. As a script, it draws the README's picture: python -m tests.adapters.browser"""

import contextlib
import os
import runpy
import shutil
import tempfile
from pathlib import Path

from selenium import webdriver

from adapters import files, timeline

ROOT = Path(__file__).parents[2]
FLAGS = (
    "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"
)


@contextlib.contextmanager
def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or ""
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in [*FLAGS.split(), "window-size=1100,700", *["no-sandbox"] * is_root]:
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


class Page:
    def __init__(self, driver, path):
        self.driver = driver
        driver.get(path.as_uri())

    def go_to(self, step):
        move = "slider.value = arguments[0]; slider.dispatchEvent(new Event('input'))"
        self.driver.execute_script(f"const slider = document.getElementById('slider'); {move}", step)

    def bars(self, operator, kind=""):
        """What the tooltips say. Operators count from 1."""
        script = "return [...document.querySelectorAll(arguments[0])].map((each) => each.textContent)"
        return sorted(self.driver.execute_script(script, f"section:nth-child({operator}) .bar{kind} title"))

    def click(self, operator, words):
        bars = self.driver.find_elements("css selector", f"section:nth-child({operator}) .bar:not(.retracted)")
        bar = next(each for each in bars if words in each.get_attribute("textContent"))
        self.driver.execute_script("arguments[0].scrollIntoView({block: 'center'})", bar)
        webdriver.ActionChains(self.driver, duration=0).click(bar.find_element("tag name", "rect")).perform()

    def press(self, *keys):
        webdriver.ActionChains(self.driver, duration=0).send_keys(*keys).perform()

    @contextlib.contextmanager
    def sized(self, width, height):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        try:
            self.driver.refresh()
            yield
        finally:
            self.driver.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})

    def text(self, name):
        return self.driver.find_element("id", name).get_attribute("textContent")


if __name__ == "__main__":
    sample = ROOT / "samples" / "first_steps"
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        path = Path(folder) / "trace.html"
        timeline.trace(
            runpy.run_path(sample / "busy.py")["busy"], files.read(sample / "trips.csv"), "speculative"
        ).save(path)
        page = Page(browser, path)
        with page.sized(1100, 900):
            page.go_to(8)
            page.click(3, "09:45:00)  trips=2, zone=Soho")
            browser.find_element("tag name", "html").screenshot(str(ROOT / "docs" / "timeline.png"))
