"""`efdpc drift` as a real command, in real Chromium with and without WebGL.

Starting them is most of the cost, so one test goes through it all, a function for each behaviour.
"""

import json
import math
import re
import shutil
import signal
import socket
import time
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import psutil
import pytest
from playwright.sync_api import expect

from browser import check_themes_keys_and_paper, chromium  # noqa: F401
from support.commands import processes_of, start

pytestmark = pytest.mark.slow

WAIT = 60_000
CAMERA = "landscape._fullLayout.scene._scene.getCamera().eye"


class Command(ExitStack):
    def __init__(self, scratch, *arguments, **options):
        super().__init__()
        self.scratch = scratch
        self.process = self.enter_context(
            start("drift", "--port", 0, *arguments, scratch=scratch, **options)
        )
        self.callback(self.process.kill)
        assert "Starting" in self.process.stdout.readline(), self.process.stderr.read()

    def await_page(self):
        (self.url,) = re.findall(r"http://127\.0\.0\.1:\d+/", self.process.stdout.readline())
        self.address = ("127.0.0.1", urlsplit(self.url).port)

    def ask(self, method, path, body=None, **headers):
        with closing(HTTPConnection(*self.address, timeout=60)) as connection:
            connection.request(method, path, body, {"Content-Type": "application/json"} | headers)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def members(self, role):
        family = psutil.Process(self.process.pid).children(recursive=True)
        return [one for one in family if " ".join(one.cmdline()).startswith(f"efdpc {role} ")]

    def ending(self, number, victim=None):
        """Its status and errors after that signal, to it or a member. Nothing may be left."""
        family = psutil.Process(self.process.pid).children(recursive=True)
        (victim or self.process).send_signal(number)
        _, errors = self.process.communicate(timeout=60)
        assert not [one for one in family if one.is_running()]
        assert not processes_of(self.scratch) and not list(self.scratch.iterdir())
        return self.process.returncode, errors


class Tab:
    """Notes its settings as they are asked for, and anything that a page must not do."""

    def __init__(self, page, url):
        self.page, self.asked, self.problems = page, [], []
        page.set_default_timeout(WAIT)
        page.on("request", lambda r: r.url.startswith(url) or self.problems.append(r.url))
        page.on("request", lambda r: r.post_data and self.asked.append(r.post_data_json))
        page.on("console", lambda line: line.type != "error" or self.problems.append(line.text))
        page.on("pageerror", lambda error: self.problems.append(error.message))
        page.goto(url)

    def read(self):
        """Round, error, drift and contraction, once all is drawn."""
        self.page.wait_for_selector("body[aria-busy=false]")
        assert not self.problems
        return self.page.locator("#readouts b").all_inner_texts()

    def traces(self, name, plot="landscape"):
        pick = "t => ({type: t.type, x: t.x, y: t.y, size: t.marker.size})"
        return self.page.evaluate(f"{plot}.data.filter(t => t.name == '{name}').map({pick})")

    def says(self, selector, text):
        expect(self.page.locator(selector)).to_contain_text(text, timeout=WAIT)


def bad_requests_are_refused_by_name(command):
    for body, words in [
        ('{"skew": 3}', "skew: Input should be less than or equal to 2"),
        ('{"learning_rate": NaN}', "learning_rate"),
        ('{"local_epochs": 2.5}', "local_epochs"),
        ('{"algorithm": "adam"}', "'scaffold'"),
        ('{"mode": "private"}', "no such setting"),
        ("{", "JSON"),
        (" " * 2000, "over the limit"),
    ]:
        status, said = command.ask("POST", "/run", body)
        assert status == 400 and words in said
    assert command.ask("POST", "/run", "{}", **{"Content-Type": "text/plain"})[0] == 415
    assert command.ask("POST", "/run", "{}", Origin="http://other.test")[0] == 403
    assert command.ask("GET", "/", Host="other.test")[0] == 403
    assert command.ask("GET", "/run")[0] == 405
    assert command.ask("GET", "/static/../web.py")[0] == 404


def the_numbers_come_from_five_client_processes(command, tab):
    assert tab.read() == ["0", "3.94", "–", "–"]
    assert tab.page.locator(".value:visible").all_inner_texts() == ["1.00", "5", "0.15", "0.00"]
    tab.page.click("#step")
    assert tab.read() == ["1", "0.662", "3.61", f"{0.7**5:.3f}"]
    assert (len(command.members("server")), len(command.members("client"))) == (1, 5)

    events = list(map(json.loads, command.ask("POST", "/run", "{}")[1].splitlines()))
    assert [event["frame"]["round"] for event in events[:-1]] == list(range(31))
    assert events[-1]["end"] == "finished"
    drawn = [list(zip(path["x"], path["y"], strict=True)) for path in tab.traces("path")]
    assert drawn == [[(x, y) for x, y, _ in path] for path in events[1]["frame"]["paths"]]
    assert tab.traces("error", "curve")[0]["y"] == [e["frame"]["error"] for e in events[:2]]
    (clients,) = tab.traces("clients")
    areas = [size**2 / clients["size"][0] ** 2 for size in clients["size"]]
    assert areas == pytest.approx([rows / 400 for rows in (400, 250, 170, 110, 70)])


def without_webgl_there_are_contours(tab):
    assert tab.page.evaluate("landscape.data[0].type") == "contour"
    assert tab.page.locator("#landscape .contourlevel path").count() > 5
    tab.says("#handling", "No WebGL")
    assert tab.page.is_hidden("#views")


def the_keyboard_steps_plays_and_resets(tab):
    keys = tab.page.keyboard
    keys.press("Enter")  # Step has the focus
    assert tab.read()[0] == "2" and len(tab.traces("trail")[0]["x"]) == 3
    keys.press("Tab")
    keys.press("Space")
    tab.says("#play", "Pause")
    tab.page.wait_for_function("() => Number(round.textContent) >= 4")
    keys.press("p")
    tab.says("#play", "Play")
    keys.press("r")
    assert tab.read()[0] == "0" and not tab.traces("path")
    keys.press("s")
    keys.press("s")
    assert tab.read()[:2] == ["2", "0.111"]
    tab.says("#standing", "Not settled yet: the error is 0.111")


def a_dragged_slider_starts_one_job_and_divergence_is_explained(tab):
    tab.asked.clear()
    tab.page.evaluate("""() => { for (let n = 16; n <= 109; n++) {
        learning_rate.value = n / 100;
        learning_rate.dispatchEvent(new Event("input", {bubbles: true})); } }""")
    round, _, _, contraction = tab.read()
    assert (round, contraction) == ("2", f"{1.18**5:.2f}")
    assert [setting["learning_rate"] for setting in tab.asked] == [1.09]
    tab.says("#earlier", "η 0.15")
    tab.page.press("#timeline", "End")
    tab.says("#problem", "Training diverged, so the service stopped it after round 3")
    tab.says("#handling", "left the picture")
    assert tab.read()[0] == "3" and tab.page.get_attribute("#step", "aria-disabled") == "true"

    # Here the clients themselves decline, in the very first round.
    tab.page.press("#curvature", "End")
    tab.page.press("#local_epochs", "End")
    tab.says("#problem", "stopped it at once")


def a_slow_divergence_gets_a_verdict(tab):
    tab.page.evaluate("""() => {
        setting.reset();
        [learning_rate.value, local_epochs.value] = [1.01, 1];
        setting.dispatchEvent(new Event("input")); }""")
    tab.page.press("#timeline", "Home")
    tab.page.press("#timeline", "ArrowRight")
    tab.says("#explanation", "multiplies the error by about 1.02")
    assert tab.read()[3] == "1.02" and tab.page.is_hidden("#stale")


def a_lesson_sets_the_controls_and_nothing_overflows_a_phone(tab):
    tab.page.set_viewport_size({"width": 320, "height": 640})
    tab.page.get_by_role("button", name="Add FedProx").click()
    tab.page.press("#timeline", "Home")
    tab.page.press("#timeline", "ArrowRight")
    assert tab.read()[0] == "1" and not tab.page.inner_text("#problem")
    assert tab.asked[-1] == tab.asked[0] | {
        "learning_rate": 0.15,
        "curvature": 1,
        "algorithm": "fedprox",
    }
    assert tab.page.is_visible("#mu")
    tab.page.wait_for_function("() => document.documentElement.scrollWidth <= 320")
    tab.page.get_by_role("button", name="Round bowls").click()  # spares the other job's rounds
    tab.page.press("#timeline", "Home")


def the_bowl_turns_and_stays_turned(tab, other):
    page = tab.page
    assert tab.read()[0] == "0" and page.evaluate("landscape.data[0].type") == "surface"
    home = page.evaluate(CAMERA)
    page.press("#landscape", "ArrowLeft")
    tab.read()
    turned = page.evaluate(CAMERA)
    assert turned["z"] == pytest.approx(home["z"]) and turned["x"] > home["x"] + 0.1
    box = page.locator("#landscape").bounding_box()
    page.mouse.move(box["x"] + 150, box["y"] + 150)
    page.mouse.down()
    page.mouse.move(box["x"] + 90, box["y"] + 150, steps=2)
    page.mouse.up()
    page.keyboard.press("s")
    assert tab.read()[0] == "1" and {path["type"] for path in tab.traces("path")} == {"scatter3d"}
    assert math.dist(page.evaluate(CAMERA).values(), turned.values()) > 0.1
    assert other.read()[0] == "0"  # each tab has its own round

    page.evaluate(
        "landscape.querySelector('canvas').getContext('webgl')"
        ".getExtension('WEBGL_lose_context').loseContext()"
    )
    # Not by `read`: plotly's own wait for the context may end in an error, once the bowl is gone.
    page.wait_for_selector("#landscape .contourlevel path", state="attached")
    tab.says("#handling", "No WebGL")
    page.keyboard.press("s")
    page.wait_for_function("() => landscape.data.find(t => t.name == 'trail').x.length == 3")


def with_webgl(page, cleanup):
    flags = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader", "--no-proxy-server"]
    flags.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))))
    browser = page.context.browser.browser_type.launch(executable_path=path, args=flags)
    cleanup.callback(browser.close)
    return browser.new_page(viewport={"width": 400, "height": 600})


def test_the_page_teaches_from_real_rounds_and_stops_cleanly(chromium, tmp_path):  # noqa: F811
    (opener := tmp_path / "browser").write_text(f'#!/bin/sh\necho "$1" > "{tmp_path}/opened"\n')
    opener.chmod(0o755)
    with Command(tmp_path / "scratch", env={"BROWSER": str(opener)}) as command:
        command.await_page()
        bad_requests_are_refused_by_name(command)
        chromium.context.set_offline(False)  # it still resolves no name
        tab = Tab(chromium, command.url)
        the_numbers_come_from_five_client_processes(command, tab)
        without_webgl_there_are_contours(tab)
        the_keyboard_steps_plays_and_resets(tab)
        a_dragged_slider_starts_one_job_and_divergence_is_explained(tab)
        a_slow_divergence_gets_a_verdict(tab)
        a_lesson_sets_the_controls_and_nothing_overflows_a_phone(tab)
        tab.read()
        check_themes_keys_and_paper(chromium)
        with ExitStack() as cleanup:
            the_bowl_turns_and_stays_turned(Tab(with_webgl(chromium, cleanup), command.url), tab)
        assert (tmp_path / "opened").read_text().strip() == command.url

        # It stops in the middle of a job, and with a caller that never finishes its request.
        stalled = command.enter_context(socket.create_connection(command.address))
        stalled.sendall(b"POST /run HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n")
        stalled.sendall(b"Content-Type: application/json\r\n\r\n{")
        command.members("client")[0].suspend()  # or the job might finish first
        with chromium.expect_response("**/run"):
            chromium.press("#skew", "End")
        assert command.ending(signal.SIGTERM) == (0, "")
        tab.says("#problem", "efdpc drift was stopped")
        chromium.click("#reset")
        tab.says("#problem", "Is it still running?")
        expect(chromium.locator("#stale")).to_be_visible()
        expect(chromium.locator("#landscape")).to_have_css("opacity", "0.3", timeout=WAIT)
        assert chromium.is_hidden("#explanation") and chromium.inner_text("#error") == "–"


def test_ctrl_c_while_it_starts_leaves_nothing(tmp_path):
    with Command(tmp_path / "scratch", "--no-browser") as command:
        deadline = time.monotonic() + 60
        while not psutil.Process(command.process.pid).children():
            assert time.monotonic() < deadline
            time.sleep(0.01)
        assert command.ending(signal.SIGINT) == (0, "")


def test_a_member_that_dies_ends_the_command_by_name(tmp_path):
    with Command(tmp_path / "scratch", "--no-browser") as command:
        command.await_page()
        status, errors = command.ending(signal.SIGKILL, *command.members("server"))
        assert (status, errors) == (1, "error: The process of server was killed by signal 9\n")
