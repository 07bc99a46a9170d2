"""The page, in headless Chromium."""

import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

import fxdsl
from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.literals import quote
from fxdsl.workbench.compare import compare
from fxdsl.workbench.session import Workbench
from tests.workbench import planted

FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --window-size=1400,900"""


class Page:
    def __init__(self, browser, path):
        self.browser = browser
        browser.get(path.as_uri())
        WebDriverWait(browser, 60).until(lambda _: self.find("nav .chosen"))

    def find(self, selector):
        return self.browser.find_elements(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(n => n.textContent)"
        return [" ".join(text.split()) for text in self.browser.execute_script(script, selector)]

    def click(self, selector, text=""):
        index = next(i for i, found in enumerate(self.texts(selector)) if text in found)
        self.find(selector)[index].click()


@pytest.fixture(scope="module")
def browser():
    options, driver = webdriver.ChromeOptions(), shutil.which("chromedriver")
    assert driver, "these tests need chromium and chromedriver on the PATH"
    options.binary_location = shutil.which("chromium") or ""
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in FLAGS.split() + ["--no-sandbox"] * is_root:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chromium:
        yield chromium


@pytest.fixture
def path(tmp_path, browser):
    yield tmp_path / "report page.html"
    assert not [entry for entry in browser.get_log("browser") if entry["level"] == "SEVERE"]
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []


def test_pipeline_and_diffs(browser, path):
    with Workbench(report=path):
        fxdsl.run_pipeline(planted.two_gelus(), "eliminate-noops,cse,decompose")
    page = Page(browser, path)
    assert page.texts("#pipeline td:nth-child(1)") == [
        "input",
        "eliminate-noops",
        "cse",
        "decompose",
    ]
    assert page.texts("#pipeline td:nth-child(2)")[:3] == ["4", "3", "3"]
    assert page.texts(".facts:not([hidden]) td")[:2] == ["remove-noop-identity", "1"]
    assert page.texts(".removed code")[0] == "%2 = nn.identity %1 : tensor<4x8xf32>"
    assert page.texts(".added code") == ["%3 = nn.gelu %1 : tensor<4x8xf32>"]
    page.click("#pipeline tr", "cse")
    assert page.texts("#content") == ["Nothing changed in this step."]
    page.click("#pipeline tr", "decompose")
    assert not [line for line in page.texts(".removed") if "nn.gelu" not in line]


def test_a_rule_shows_its_firings_and_near_misses_and_an_op_its_rules(browser, path):
    with Workbench(report=path):
        fxdsl.run_pipeline(planted.two_gelus(), [planted.gelu_by_tanh, "lower-for{target=tosa}"])
    page = Page(browser, path)
    page.click("aside [data-rule]", "gelu-by-tanh")
    assert page.texts("#content p") == ["Off by 5e-4 at most."]
    assert page.texts(".firing header b") == ["model.py:12 mlp.act"]
    assert page.texts(".firing .removed code") == ["%3 = nn.gelu %2 : tensor<4x8xf32>"]
    assert page.texts(".firing .added code") == [
        "%3 = nn.gelu %2 {approximate = true} : tensor<4x8xf32>"
    ]
    assert "approximate of nn.gelu is true, the rule needs false" in page.texts(".miss")[0]
    page.click("#pipeline tr", "lower-to-tosa")
    page.click("[data-tab=ir]")
    page.find("#filter")[0].send_keys("mlp.act")
    page.click(".line", "tosa.tanh")
    assert page.texts("#origins button") == ["gelu-by-tanh", "decompose-gelu", "lower-arithmetic"]
    page.click("#origins button", "decompose-gelu")
    assert page.texts(".firing header b") == ["model.py:12 mlp.act"]
    page.click("#trail button", "all rules")
    assert page.texts("#rules [data-rule=decompose-gelu] td")[1] == "2"


def assert_leads_to_a_source_line(page):
    page.click("[data-tab=graph]")
    for name in ("model", "layers", "3", "mlp"):
        page.click("svg .module text:first-of-type", name)
    assert page.texts("#trail button")[-2:] == ["3", "mlp"]
    assert len(page.find("svg > path")) >= 6
    page.click("svg .op", "nn.mul")
    assert "self.act_fn(self.gate_proj(x)) * self.up_proj(x)" in page.texts("#detail")[0]


def test_the_graph_leads_through_modules_to_source_lines(browser, path, llama):
    with Workbench(report=path):
        fxdsl.run_pipeline(llama[0].clone(), "canonicalize")
    assert_leads_to_a_source_line(page := Page(browser, path))
    page.click("[data-tab=ir]")
    page.find("#filter")[0].send_keys("nn.attention")
    assert len(page.find(".line")) == 4


@pytest.mark.slow
def test_stays_usable_for_smollm(browser, path):
    from benchmarks.zoo import ZOO

    with Workbench(report=path):
        fxdsl.compile(*ZOO["smollm_135m"](), target="tosa")
    assert path.stat().st_size < 2_000_000
    assert_leads_to_a_source_line(Page(browser, path))


def test_names_stay_text_and_only_python_sources_are_read(browser, path):
    name = '</script><img src=x onerror="document.title=1">\\N&amp;{{7*7}}'
    (outside := path.with_name("outside.py")).write_text("not for the page")
    body = f"""%w = nn.constant weights<{quote(name)}> : T
        %a = nn.identity %x : T loc({quote(name)}({quote(name)}:1:0))
        %y = nn.add %a, %w : T loc({quote(name)}({quote(str(outside))}:1:0))"""
    with pytest.raises(CompileError), Workbench(report=path):
        fxdsl.run_pipeline(planted.function("%x: T", body), "cse")
        raise CompileError(name)
    page = Page(browser, path)
    assert page.texts("#failure") == [name]
    page.click("[data-tab=ir]")
    page.click(".line", "nn.add")
    assert page.texts("#detail span") == [f"{name} · {outside}:1", ""]
    assert "not for the page" not in page.texts("#detail")[0]
    assert not page.find("img")
    page.click("[data-tab=graph]")
    assert not page.find("img")
    assert browser.title == "fxdsl report"


def test_a_failed_pass_is_marked(browser, path):
    with pytest.raises(CompileError), Workbench(report=path, verify_numerics=True):
        fxdsl.run_pipeline(planted.two_gelus(), ["cse", planted.gelu_by_tanh])
    page = Page(browser, path)
    assert page.texts("#pipeline tbody tr")[-1] == "gelu-by-tanh failed"
    assert "rule gelu-by-tanh in pass" in page.texts("#failure")[0]


def test_plots_the_error_per_layer(browser, path):
    with Workbench(report=path):
        compare(planted.two_gelus(), planted.target_with("tosa", planted.gelu_by_tanh), min_snr=90)
    page = Page(browser, path)
    assert page.texts("#errors tr.bad td")[0] == "mlp.act"
    assert "100" in page.find("#errors .bad .bar")[0].get_attribute("style")
