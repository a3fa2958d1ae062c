"""The report as headless Chromium shows it. QUENCH_SCREENSHOTS names a folder for pictures."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from playwright.sync_api import sync_playwright

PROGRAM = os.environ.get("QUENCH", Path(__file__).resolve().parents[2] / "build" / "quench")
HOSTILE = "</title><script>window.hit=1</script><img src=x onerror='window.hit=1'>" + "w" * 200
WIDTH = 64


def blocks(count, prefix):
    """Five nodes each."""
    random, nodes, weights, x = np.random.default_rng(0), [], [], "x"
    for i in range(count):
        values = random.normal(0, 0.3 / WIDTH**0.5, (WIDTH, WIDTH)).astype(np.float32)
        weights.append(numpy_helper.from_array(values, f"w{i}"))
        y = x
        for op, more in [
            ("MatMul", [f"w{i}"]),
            ("Tanh", []),
            ("Neg", []),
            ("Add", [x]),
            ("LayerNormalization", ["one"]),
        ]:
            nodes.append(
                helper.make_node(op, [y, *more], [f"{op}{i}"], f"/{prefix}/block.{i}/{op}")
            )
            y = f"{op}{i}"
        x = y
    weights.append(numpy_helper.from_array(np.ones(WIDTH, np.float32), "one"))
    inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 16, WIDTH])]
    graph = helper.make_graph(nodes, "g", inputs, [helper.make_empty_tensor_value_info(x)], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])


def report(folder, model, *flags):
    onnx.save(model, folder / "m.onnx")
    np.save(folder / "x.npy", np.random.default_rng(1).standard_normal((32, 16, WIDTH), np.float32))
    command = [
        PROGRAM,
        "compile",
        "m.onnx",
        "-o",
        "m.qnch",
        "--calib",
        "x.npy",
        "--report",
        "r.html",
    ]
    subprocess.run([*command, "--quiet", *flags], cwd=folder, check=True)
    return folder / "r.html"


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    return {
        "hostile": report(
            tmp_path_factory.mktemp("hostile"),
            blocks(6, HOSTILE),
            "--quant",
            "auto",
            "--min-snr",
            "46",
        ),
        "large": report(tmp_path_factory.mktemp("large"), blocks(1000, "net"), "--quant", "int8"),
    }


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        program = shutil.which("google-chrome") or shutil.which("chromium")
        yield playwright.chromium.launch(executable_path=program)


def luminance(colour):
    """As WCAG 2 defines it."""
    channels = np.array(re.findall(r"[\d.]+", colour)[:3], float) / 255
    linear = np.where(channels <= 0.04045, channels / 12.92, ((channels + 0.055) / 1.055) ** 2.4)
    return linear @ [0.2126, 0.7152, 0.0722]


def contrast(a, b):
    low, high = sorted([luminance(a), luminance(b)])
    return (high + 0.05) / (low + 0.05)


def styles(page, selector, name):
    script = "(all, name) => [...new Set(all.map(x => getComputedStyle(x)[name]))]"
    return page.eval_on_selector_all(selector, script, name)


@pytest.mark.parametrize("width", [1200, 400])
@pytest.mark.parametrize("theme", ["light", "dark"])
@pytest.mark.parametrize("name", ["hostile", "large"])
def test_the_page_is_readable_offline(browser, reports, name, theme, width):
    context = browser.new_context(
        color_scheme=theme, offline=True, viewport={"width": width, "height": 900}
    )
    page, requests, messages = context.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: messages.append(message.text))
    page.goto(reports[name].as_uri())
    if folder := os.environ.get("QUENCH_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}-{theme}-{width}.png"), full_page=True)

    assert (requests, messages) == ([reports[name].as_uri()], [])
    assert page.locator("script, img").count() == 0
    assert (HOSTILE in page.text_content("main")) == (name == "hostile")
    assert page.locator("section").first.get_attribute("id") == "verdict"
    size = page.evaluate(
        "[document.documentElement.scrollWidth, document.documentElement.scrollHeight]"
    )
    assert size[0] <= width
    assert size[1] < 16 * 900
    (background,) = styles(page, "body", "backgroundColor")
    assert (luminance(background) > 0.5) == (theme == "light")
    texts = styles(page, "p, a, td, th, summary, span", "color") + styles(page, "svg text", "fill")
    for behind in [background, *styles(page, ".cards > *", "backgroundColor")]:
        assert min(contrast(colour, behind) for colour in texts) >= 4.5
    assert min(contrast(colour, background) for colour in styles(page, "svg g", "fill")) >= 3
    context.close()


def test_unfolding_reaches_the_last_of_5000_nodes(browser, reports):
    page = browser.new_page()
    page.goto(reports["large"].as_uri())
    last = page.locator("#modules summary", has_text="net.block.999")
    assert not last.is_visible()
    page.locator("#modules summary", has_text=re.compile(r"^\d+ more$")).first.click()
    last.click()
    assert page.locator("#modules td", has_text="/net/block.999/Tanh").is_visible()
