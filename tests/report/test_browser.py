"""The reports in Chromium, offline, at the widths of a desktop and of a phone."""

import shutil
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pytest

from seglib.data.simulate import waybills
from seglib.report.output import read_manifest
from tests.methods.biclusters.planted_blocks import make_three_usage_profiles
from tests.support import NOTEBOOKS, check_seglib, make_chinese_customers

pytestmark = pytest.mark.browser

VIEWPORTS = [(1280, 800), (390, 844)]
COMMANDS = ["segment", "tiers", "usage", "churn", "tree"]
MIN_FIGURE_SCALE = 0.79  # keeps a 9-point label at about 10 pixels

# Elements that overflow the window or their own box. The parts of a formula may overlap, and a
# figure may scroll.
FIND_CLIPPED_ELEMENTS = """() => [...document.querySelectorAll('body *:not(math *, .figure *)')]
    .filter(e => e.getBoundingClientRect().right > innerWidth + 1
        || (!e.matches('.figure') && e.clientWidth && e.scrollWidth > e.clientWidth + 2))
    .map(e => `${e.tagName}: ${e.textContent.slice(0, 60)}`)"""


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path)


@pytest.fixture(scope="module", params=VIEWPORTS, ids=str)
def page(browser, request):
    width, height = request.param
    with browser.new_context(viewport={"width": width, "height": height}, offline=True) as context:
        yield context.new_page()


@pytest.fixture(scope="module")
def command_outputs(browser, tmp_path_factory):
    """A directory with the output of each command, in a subdirectory of its name."""
    directory = tmp_path_factory.mktemp("commands")
    customers = make_chinese_customers(400)
    # Noise in the labels, which one column would otherwise determine.
    customers.loc[::5, "是否流失"] = "是"
    customers.loc[::7, "客户价值"] = "高"
    tables = {
        "segment": waybills(seed=0, scale=0.1)[0],
        "tiers": customers.drop(columns="客户价值"),
        "usage": make_three_usage_profiles()[0],
        "churn": customers.drop(columns="客户价值"),
        "tree": customers.drop(columns="是否流失"),
    }
    for command, table in tables.items():
        table.to_csv(directory / "客户.csv", index=False)
        check_seglib(command, "客户.csv", "--out", command, cwd=directory)
    return directory


def open_and_check_report(page, directory):
    """Assert that the report is self-contained, unclipped and legible, and has no broken link."""
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((directory / "report.html").as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    assert page.evaluate(FIND_CLIPPED_ELEMENTS) == []

    for image in page.locator(".figure img").all():
        assert image.evaluate("image => image.naturalWidth") > 0
        assert image.bounding_box()["width"] >= MIN_FIGURE_SCALE * int(image.get_attribute("width"))

    ids = page.evaluate("[...document.querySelectorAll('[id]')].map(e => e.id)")
    for link in map(urlsplit, page.evaluate("[...document.links].map(a => a.href)")):
        if link.scheme == "file":
            assert Path(url2pathname(link.path)).is_file(), link
            assert link.fragment in ["", *ids], link


def is_on_first_screen(page, selector):
    boxes = [element.bounding_box() for element in page.locator(selector).all()]
    height = page.viewport_size["height"]
    return bool(boxes) and all(box["y"] + box["height"] <= height for box in boxes)


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_public_notebook_page_opens_with_its_finding_and_verdicts(page, public_run, name):
    open_and_check_report(page, public_run / name)
    assert read_manifest(public_run / name)["finding"] == page.inner_text("header .lead")
    assert is_on_first_screen(page, "header .lead, .verdicts .badge")
    assert page.locator(".verdicts a").count() == page.locator(".claim").count() > 0

    formulas = page.locator("div.math math")
    assert min(formulas.evaluate_all("elements => elements.map(e => e.clientHeight)")) > 0
    # A backslash is left by a LaTeX command that was not converted.
    assert "\\" not in "".join(page.locator("math").all_text_contents())


@pytest.mark.parametrize("command", COMMANDS)
def test_analysis_report_opens_with_the_answer(page, command_outputs, command):
    open_and_check_report(page, command_outputs / command)
    assert page.inner_text("h1") == read_manifest(command_outputs / command)["answer"][0]
    assert (command_outputs / command / "customers.csv").is_file()
    assert "客户" in page.inner_text(".origin")
    assert is_on_first_screen(page, ".origin, h1, header .lead, header .warning")
    if page.viewport_size["width"] > 1000:
        assert is_on_first_screen(page, ".seglib-cards, header table")
        assert page.evaluate("document.body.scrollHeight") <= 3.5 * page.viewport_size["height"]


@pytest.mark.parametrize("command", ["segment", "tiers", "usage"])
def test_first_screen_has_a_card_with_size_value_and_action(page, command_outputs, command):
    page.goto((command_outputs / command / "report.html").as_uri())
    card = ".seglib-cards > li:first-child"
    assert is_on_first_screen(page, f"{card} .action")
    assert page.locator(f"{card} .number").text_content().startswith("Segment ")
    size, value = page.locator(f"{card} .share").all_text_contents()
    assert "customers" in size
    assert "in value" in value


def test_enlarged_figure_has_a_close_button_that_works(page, command_outputs):
    page.goto((command_outputs / "usage/report.html").as_uri())
    figure = page.locator(".figure").first
    image = figure.locator("img")
    initial_width = image.bounding_box()["width"]
    figure.click()
    assert image.bounding_box()["width"] == image.evaluate("image => image.naturalWidth")
    assert image.bounding_box()["width"] > initial_width
    assert "Close" in figure.evaluate("e => getComputedStyle(e, '::after').content")

    page.mouse.click(page.viewport_size["width"] - 50, 30)
    assert image.bounding_box()["width"] == initial_width


def test_clipped_element_is_detected(page):
    page.set_content('<div style="width:50px;overflow:hidden">31.51%31.51%31.51%</div>')
    assert page.evaluate(FIND_CLIPPED_ELEMENTS) == ["DIV: 31.51%31.51%31.51%"]
