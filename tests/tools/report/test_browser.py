"""The report in headless Chromium, opened from a file and operated by keyboard and mouse."""

import io
import os
import shutil

import numpy as np
import pytest
from helpers import COLORS, make_rectangle_labels, posix_only, save_image
from PIL import Image

from segtool.tools.report.contents import ReportContents
from segtool.tools.report.page import encode_page
from segtool.tools.stored_results import open_result

BROWSER_PATH = shutil.which("chromium") or shutil.which("chromium-browser")
DRIVER_PATH = shutil.which("chromedriver")
BROWSER_ARGUMENTS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--window-size=1400,1000"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
)
MARKUP_NAME = "<img src=x onerror=\"document.title='x'\"> & {{1}}.png"

pytestmark = [
    posix_only,
    pytest.mark.skipif(not (BROWSER_PATH and DRIVER_PATH), reason="needs chromium and chromedriver on PATH"),
]


@pytest.fixture
def browser():
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = BROWSER_PATH
    for argument in BROWSER_ARGUMENTS:
        options.add_argument(argument)
    if os.geteuid() == 0:  # Chromium's sandbox does not start as root
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(DRIVER_PATH)) as driver:
        yield driver


@pytest.fixture
def report_path(cli, tmp_path):
    """A report of three images, whose orders by confidence, by area, and by area as text all differ."""
    images = {"a.png": (40, 60, 0.9), "b.png": (100, 120, 0.2), MARKUP_NAME: (20, 30, None)}
    for name, (height, width, _) in images.items():
        save_image(name, COLORS[make_rectangle_labels(height, width) % (2 if name == "a.png" else 4)])
    cli("kmeans", *images, "--segments", 4)
    contents = ReportContents()
    for name, (_, _, confidence) in images.items():
        result = open_result(f"segmented/{name.removesuffix('.png')}.kmeans", None)
        result.summary["confidence"] = confidence
        contents.add(result)
    rows = contents.select_rows()
    path = tmp_path / "report.html"
    path.write_bytes(b"".join(encode_page(MARKUP_NAME, contents, rows, contents.iter_previews(rows), {})))
    return path


def find_element(browser, selector):
    return browser.find_element("css selector", selector)


def list_visible_names(browser):
    script = "return [...document.querySelectorAll('tbody strong')].filter(e => e.offsetParent).map(e => e.textContent)"
    return browser.execute_script(script)


def press_keys(browser, *keys):
    from selenium.webdriver import ActionChains

    ActionChains(browser).send_keys(*keys).perform()


def count_boundary_pixels(browser):
    browser.execute_script("return Promise.all([...document.querySelectorAll('dialog img')].map(e => e.decode()))")
    screenshot = Image.open(io.BytesIO(find_element(browser, "#viewer-preview").screenshot_as_png)).convert("RGB")
    return np.count_nonzero(abs(np.asarray(screenshot) - np.array([255, 235, 0])).max(axis=2) < 25)


def test_report_sorts_filters_and_enlarges(browser, report_path):
    """One test, since starting the browser takes most of its time."""
    from selenium.webdriver import Keys

    browser.get(report_path.as_uri())
    assert list_visible_names(browser) == ["b.png", "a.png", MARKUP_NAME]
    assert browser.title.startswith(MARKUP_NAME)
    assert browser.execute_script("return [...document.images].every(image => image.src.startsWith('data:'))")

    total_area_button = browser.find_element("xpath", "//th/button[.='Total area']")
    total_area_button.click()
    assert list_visible_names(browser) == [MARKUP_NAME, "a.png", "b.png"]
    press_keys(browser, Keys.ENTER)
    assert list_visible_names(browser) == ["b.png", "a.png", MARKUP_NAME]

    press_keys(browser, "w")
    assert list_visible_names(browser) == ["a.png"]
    assert "instead of the 4 requested" in find_element(browser, ".warning").text
    press_keys(browser, "w", Keys.RIGHT, Keys.ENTER)
    assert find_element(browser, "dialog strong").text == "b.png"
    assert count_boundary_pixels(browser) > 1000
    press_keys(browser, "o")
    assert count_boundary_pixels(browser) == 0
    press_keys(browser, Keys.RIGHT, Keys.RIGHT)
    assert find_element(browser, "dialog strong").text == MARKUP_NAME
    press_keys(browser, Keys.ESCAPE)
    assert not find_element(browser, "dialog").is_displayed()

    find_element(browser, "#search").send_keys("onerror")
    assert list_visible_names(browser) == [MARKUP_NAME]
    assert browser.get_log("browser") == []
