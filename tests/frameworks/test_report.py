"""The page of `profctl report`, in Chromium."""

import json
import os
from pathlib import Path

import pytest
from chromium import Chromium

pytestmark = pytest.mark.slow

NAMES = [
    "</script><script>window.broken = 1</script>",
    '<img src="picture.png" onerror="window.broken = 1">',
    "<!--<script>",
    "line\u2028separator",
]

JOB = f"""
    import ctypes, gc, time
    import profd

    gc.disable()
    for step in range(10):
        profd.step(step)
        profd.alloc({NAMES[1]!r}, 4096 + step, 1000)
        for name in {NAMES!r}:
            with profd.span(name), profd.span("inner"):
                time.sleep(0.002)
    profd.step_end()
    library = ctypes.CDLL("libprofd.so.1")
    library.profd_begin_text(b"bytes", b"bad \\xff byte")
    library.profd_error({NAMES[0]!r}.encode())
    library.profd_end()
"""

TROUBLE = ("Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded")


class Page:
    def __init__(self, browser, box):
        self.browser = browser
        self.box = box
        self.tab = browser.visit("about:blank")
        self.address = (box.folder / "a report.html").as_uri()
        self.shown = []
        browser.events.clear()
        for domain in ("Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def call(self, method, **parameters):
        return self.browser.call(method, self.tab, **parameters)

    def evaluate(self, expression):
        return self.browser.evaluate(self.tab, expression)

    def show(self, *words):
        self.box.profctl("report", *words, "-o", "a report.html")
        self.call("Page.navigate", url=self.address)
        self.shown.append(self.address)
        drawn = "document.querySelector('footer') && !document.querySelector('.chart:empty')"
        self.box.wait_until(lambda: self.browser.holds(self.tab, f"!!({drawn})"))

    def all(self, selector, figure="node.textContent"):
        nodes = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{nodes}.map(node => {figure})")

    def place(self, selector):
        bring = "node.scrollIntoView({block: 'center'})"
        return self.all(selector, f"({bring}, node.getBoundingClientRect().toJSON())")[0]

    def drag(self, selector, start=0.5, end=0.5):
        area = self.place(selector)
        for kind, share in (("Pressed", start), ("Moved", end), ("Released", end)):
            point = {"x": area["x"] + share * area["width"], "y": area["y"] + area["height"] / 2}
            button = {"button": "left", "buttons": int(kind != "Released"), "clickCount": 1}
            self.call("Input.dispatchMouseEvent", type=f"mouse{kind}", **point, **button)

    click = drag

    def press(self, key, shift=False):
        self.call("Input.dispatchKeyEvent", type="keyDown", key=key, modifiers=8 * shift)

    def run_command(self, selector):
        (command, *_) = self.all(selector)
        self.box.run("sh", "-c", command, env={"PATH": f"{self.box.programs}:/usr/bin:/bin"})
        return self.box.trace(command.split()[-1])

    def check_and_close(self):
        self.evaluate("0")
        events = list(self.browser.events)
        self.browser.call("Target.closeTarget", targetId=self.tab)
        assert [event for event in events if event["method"] in TROUBLE] == []
        requests = [e["params"] for e in events if e["method"] == "Network.requestWillBeSent"]
        addresses = [request["request"]["url"] for request in requests]
        assert addresses == self.shown


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Chromium(tmp_path_factory.mktemp("chromium"), {})
    yield browser
    browser.close()


@pytest.fixture
def page(browser, box):
    page = Page(browser, box)
    yield page
    page.check_and_close()


@pytest.fixture
def recorded(box, page):
    box.record(JOB)
    box.profctl("save", "s", "-o", "it's <b>.db")
    page.show("it's <b>.db")
    return page


def test_names_stay_text(recorded):
    assert set(recorded.all("#operations td.wide")) >= {*NAMES, "bad \ufffd byte"}
    assert set(recorded.all("#flame button")) >= set(NAMES)
    assert any(NAMES[1] in text for text in recorded.all("#memory .legend"))
    assert recorded.all("img") == [] and len(recorded.all("script")) == 2
    assert recorded.evaluate("window.broken") is None
    (policy,) = recorded.all("meta[http-equiv=Content-Security-Policy]", "node.content")
    assert policy.startswith("default-src 'none';") and "http" not in policy


def test_functions_have_a_table_and_a_flame_graph_whose_names_stay_text(box, page):
    box.record(f"""
        import time
        def wait():
            time.sleep(1)
        names = dict.fromkeys(("co_name", "co_qualname", "co_filename"), {NAMES[1]!r})
        names["co_filename"] = "/job/" + names["co_filename"]
        wait.__code__ = wait.__code__.replace(**names)
        wait()
    """)
    page.show("s")
    cells = page.all("#functions tbody tr:first-child td")
    assert cells[0] == NAMES[1] and f"/job/{NAMES[1]}:4" in cells
    assert any(text.startswith(NAMES[1]) for text in page.all("#functions .flame button"))
    assert "Estimated from" in page.all("#functions .note")[0]
    assert page.all("img") == [] and page.evaluate("window.broken") is None


def test_findings_are_the_doctors(box, recorded):
    findings = json.loads(box.profctl("doctor", "it's <b>.db", "--format", "json").stdout)
    assert "error" in [finding["kind"] for finding in findings]
    assert recorded.all("summary > :nth-child(2)") == [finding["summary"] for finding in findings]
    commands = recorded.all("#findings dd:last-child code")
    assert commands == [finding["command"] for finding in findings]


def test_a_finding_says_where_and_its_command_shows_the_stack(box, page):
    box.record("""
        import time, profd
        def tidy():
            time.sleep(0.6)
        for step in range(24):
            profd.step(step)
            time.sleep(0.02)
            if step > 8 and step % 3 == 0:
                tidy()
    """)
    page.show("s")
    shown = dict(zip(page.all("dt.remedy"), page.all("dd.remedy"), strict=True))
    assert shown["where"].startswith("tidy (") and all(shown.values())
    assert any(place.startswith("tidy (") for place in page.all("#account td.wide"))
    (command,) = [text for text in page.all("#findings code") if "profctl stacks" in text]
    path = {"PATH": f"{box.programs}:/usr/bin:/bin"}
    assert "tidy" in box.run("sh", "-c", command, env=path).stdout


def test_no_findings_say_what_was_checked(box, page):
    box.record("import profd; profd.step(0); profd.step_end()")
    page.show("s")
    assert page.all("h2")[0] == "No findings"
    assert {"checked", "not checked"} == set(page.all("#findings .kind"))


def test_tables_sort_by_value(recorded):
    def counts():
        return [int(text) for text in recorded.all("#operations td:nth-child(3)")]

    recorded.click("#operations th:nth-child(3) button")
    assert counts() == sorted(counts(), reverse=True) and counts()[0] == 40
    recorded.click("#operations th:nth-child(3) button")
    assert counts() == sorted(counts()) and counts()[0] == 1


def test_the_flame_graph_zooms_in_and_out(recorded):
    node = "#flame button[aria-label^='<!--']"
    whole = recorded.place(".flame")["width"]
    before = recorded.place(node)["width"]
    recorded.click(node)
    assert before < recorded.place(node)["width"] == pytest.approx(whole, abs=1)
    assert NAMES[0] not in recorded.all("#flame button")
    recorded.press("ArrowDown")
    assert recorded.evaluate("document.activeElement.textContent") == "inner"
    recorded.click("#flame button[aria-label^='all threads']")
    assert recorded.place(node)["width"] == before


def test_the_dragged_command_exports_those_steps(box, recorded):
    recorded.drag("#steps .chart", 0.66, 0.41)
    assert "steps 3 to 6" in recorded.all("#selection h3")[0]
    trace = recorded.run_command("#selection code")
    assert sum(event["name"] == "inner" for event in trace["traceEvents"]) == 16
    ((start, end),) = box.query("SELECT min(ts), max(ts + dur) FROM steps WHERE step IN (3, 6)")
    times = [f"@{ts // 10**9}.{ts % 10**9:09}" for ts in (start, end)]
    assert f" --from {times[0]} --to {times[1]} " in recorded.all("#selection code")[0]


def test_the_keyboard_chooses_a_window_at_a_narrow_width(recorded):
    size = {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": False}
    recorded.call("Emulation.setDeviceMetricsOverride", **size)
    recorded.all("#memory .chart", "node.focus()")
    recorded.press("Home")
    recorded.press("End", shift=True)
    trace = recorded.run_command("#selection code")
    assert sum(event["name"] == "inner" for event in trace["traceEvents"]) == 40
    assert recorded.evaluate("document.documentElement.scrollWidth") <= 360
    recorded.press("Escape")
    assert recorded.all("#selection", "node.hidden") == [True]


def test_an_empty_window_has_no_sections(box, page):
    box.record("pass")
    page.show("s", "--from", "+0s", "--to", "+0s")
    assert page.all("h2") == []
    assert page.all("section") == ["Nothing was recorded in this window."]


def test_a_gpu_trace_has_its_sections(box, page):
    trace = Path(os.environ.get("PROFD_TEST_TRACES", "/none"), "kineto_nccl_rank0.json.gz")
    if not trace.exists():
        pytest.skip("PROFD_TEST_TRACES does not name the real traces")
    box.profctl("import", trace, "-o", "gpu.db")
    page.show("gpu.db")
    assert {"Steps", "GPUs", "Kernels", "Flame graph"} <= set(page.all("h2"))
    assert page.all("#kernels td.wide")[0].startswith("ncclKernel_AllReduce")
    assert "NaN" not in page.all("main", "node.outerHTML")[0]
