"""The reports, in headless Chromium."""

import shutil
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from autoenc import Autoencoder
from conftest import read_csv
from PIL import Image
from playwright.sync_api import sync_playwright

CHROMIUM = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
AWKWARD = ["<b>x</b>", "=1+1", '</script><b>y</b>"&']


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"]
        )


@pytest.fixture
def visit(browser):
    """Opens a report, and afterwards checks that it raised nothing and asked for no other file."""
    page, problems = browser.new_page(viewport={"width": 1100, "height": 1500}), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on(
        "request",
        lambda it: (
            it.url.startswith("data:") or it.url.endswith("report.html") or problems.append(it.url)
        ),
    )

    def go(folder):
        page.goto(Path(folder, "report.html").absolute().as_uri())
        return page

    yield go
    page.close()
    assert not problems


def point_at(page, point):
    page.locator(".maps canvas").first.scroll_into_view_if_needed()
    box = page.locator(".maps canvas").first.bounding_box()
    x, y = page.evaluate(f"[...panels[0].screen.slice({2 * point}, {2 * point + 2})]")
    page.mouse.move(box["x"] + x, box["y"] + y)
    return page.locator("#tip")


def painted(page):
    page.evaluate("new Promise(requestAnimationFrame)")
    return page.evaluate("panels[0].canvas.toDataURL()")


@pytest.fixture
def awkward(autoenc, wine):
    wine["target"] = np.array(AWKWARD)[wine["target"]]
    wine["sample"] = "<b>" + wine["sample"]
    wine["<b>kind"] = np.where(wine["alcohol"] > 13, AWKWARD[0], AWKWARD[1])
    wine.to_csv("<b>.csv", index=False)
    return wine


def test_a_tables_report_leads_with_the_verdict_and_keeps_text_as_text(autoenc, awkward, visit):
    said = autoenc("fit <b>.csv --dim 4 --quiet --out m").stdout
    page = visit("m")
    assert page.locator("h1").inner_text() == said.strip().splitlines()[0]
    assert "PCA, validation" in page.locator("svg").first.text_content()
    assert sorted(page.locator(".controls [data-class]").all_inner_texts()) == sorted(AWKWARD)
    assert point_at(page, 170).inner_text() == f"<b>00170\n{AWKWARD[2]}"
    assert page.locator("b").count() == 0
    assert page.locator("table").last.locator("tr").count() == 13
    for figure in ("map.svg", "learning-curve.svg"):
        texts = [
            it.text
            for it in ElementTree.parse(f"m/{figure}").iter("{http://www.w3.org/2000/svg}text")
        ]
        assert set(texts) >= set(AWKWARD if figure == "map.svg" else ["epoch"])
    assert {row["target"] for row in read_csv("m/codes.csv")} == {AWKWARD[0], "'=1+1", AWKWARD[2]}

    flat = painted(page)
    page.click("#solid")
    solid = painted(page)
    point_at(page, 0)
    page.mouse.down()
    page.mouse.move(700, 900, steps=3)
    page.mouse.up()
    turned = painted(page)
    page.locator("[data-class]").first.click()
    assert len({flat, solid, turned, painted(page)}) == 4


def test_sixty_thousand_images_stay_quick_and_show_on_hover(autoenc, digits, rng, visit):
    rows = (np.tile(digits, (6, 1)) * 255).astype("u1").reshape(-1, 28, 28)
    rows[59_999] = 255
    np.savez("x.npz", x=rows, y=rng.integers(0, 10, 60_000))
    autoenc("fit x.npz --method pca --config plain --dim 3 --out m")
    assert Path("m/report.html").stat().st_size < 10_000_000
    start = time.perf_counter()
    page = visit("m")
    assert page.evaluate("count") == 60_000
    assert (
        page.locator(".strip").last.locator("figcaption").first.inner_text().startswith("row 60000")
    )
    tip = point_at(page, 59_999)
    assert tip.inner_text().startswith("row 60000")
    darkest = "it => Math.min(...it.getContext('2d').getImageData(0, 0, it.width, it.height).data)"
    assert tip.locator("canvas").evaluate(darkest) == 255
    # Only a guard against a page that hangs.
    assert time.perf_counter() - start < 30
    assert Image.open("m/reconstructions.png").size == (12 * 88 - 4, 2 * 88 - 4)
    assert Image.open("m/weights.png").height == 84


def test_reports_of_a_comparison_and_of_a_grid(autoenc, awkward, visit):
    advice = autoenc.json("compare <b>.csv --dim 1,2 --set probe.epochs=3 --out c")[
        "recommendation"
    ]
    page = visit("c")
    assert page.locator("h1").inner_text() == advice
    assert page.locator(".maps canvas").count() == 5 and page.locator(".pair svg").count() == 5
    assert point_at(page, 3).inner_text().startswith("<b>") and page.locator("b").count() == 0

    Path("e.yaml").write_text(
        "data: {train: <b>.csv, scale: auto}\ncases: {<b>x</b>: {}, =1+1: {method: pca}}\n"
        "grid: {model.dim: [2, 5]}\nseeds: [0, 1]\nprobe: {epochs: 1}\n"
    )
    autoenc("run e.yaml --out runs")
    page = visit("runs")
    assert "for =1+1, dim 5" in page.locator("h1").inner_text()
    assert "<b>x</b>" in page.locator("table").inner_text() and page.locator("b").count() == 0
    assert {row["case"] for row in read_csv("runs/results.csv")} == {"<b>x</b>", "'=1+1"}
    ElementTree.parse("runs/error.svg")


def test_python_saves_a_report_and_a_fit_can_leave_it_out(autoenc, rng, visit):
    rows = rng.normal(size=(50, 4))
    Autoencoder(1, method="lle").fit(rows).save("m")
    assert "LLE" in visit("m").locator("h1").inner_text()
    np.save("x.npy", rows)
    autoenc("fit x.npy --dim 2 --set report=false --out m --force")
    assert not list(Path("m").glob("*.svg")) and not Path("m/report.html").exists()
