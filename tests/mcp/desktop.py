"""Drives a VM's desktop with the official Python client, and watches it through noVNC in a real browser.

Usage: desktop.py BOTHY VIEWER_URL APP_PORT, in the checkout that tests/vm/long/desktop.rs prepares.
"""

import json
import re
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import anyio
from mcp import types

from drive import WAIT_LIMIT_SECONDS, Agent, connect

VM = "t-desk"
LOOPBACK = urllib.request.build_opener(urllib.request.ProxyHandler({}))

# The share of the pixels in which noVNC's canvas and a screenshot agree, and the colour in the middle.
COMPARE = """
const [png, done] = arguments, shown = document.querySelector('#noVNC_container canvas'), picture = new Image()
if (!shown || shown.width != 1280) return done([0, []])
picture.onload = () => {
  const own = new OffscreenCanvas(1280, 800).getContext('2d')
  own.drawImage(picture, 0, 0)
  const [one, other] = [own, shown.getContext('2d')].map(it => it.getImageData(0, 0, 1280, 800).data)
  const same = one.filter((value, at) => Math.abs(value - other[at]) < 24).length
  done([same / one.length, [...other.slice((600 * 1280 + 640) * 4).slice(0, 3)]])
}
picture.src = 'data:image/png;base64,' + png
"""
CONNECT = """
const [url, done] = arguments, socket = new WebSocket(url)
socket.onmessage = () => done('connected')
socket.onerror = () => done('refused')
"""


@dataclass
class Browser:
    """The user's, on the host."""

    url: str

    def ask(self, path: str, body: object) -> Any:
        request = urllib.request.Request(f"{self.url}/{path}", json.dumps(body).encode())
        with LOOPBACK.open(request, timeout=WAIT_LIMIT_SECONDS) as answer:
            return json.load(answer)["value"]

    def run(self, script: str, argument: str) -> Any:
        return self.ask("execute/async", {"script": script, "args": [argument]})


@contextmanager
def users_browser() -> Iterator[Browser]:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    with subprocess.Popen(["chromedriver", f"--port={port}"], stdout=subprocess.PIPE, text=True) as driver:
        try:
            assert driver.stdout and any("started successfully" in line for line in driver.stdout)
            flags = ["--headless", "--no-sandbox", "--no-proxy-server"]
            flags.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
            wanted = {"goog:chromeOptions": {"args": flags}, "timeouts": {"script": WAIT_LIMIT_SECONDS * 1000}}
            opened = Browser(f"http://127.0.0.1:{port}").ask("session", {"capabilities": {"alwaysMatch": wanted}})
            yield Browser(f"http://127.0.0.1:{port}/session/{opened['sessionId']}")
        finally:
            LOOPBACK.open(f"http://127.0.0.1:{port}/shutdown", timeout=WAIT_LIMIT_SECONDS).close()


async def element(agent: Agent, words: str) -> int:
    tree = (await agent.call("browser_read"))["tree"]
    found = re.search(rf"{words}.* \[(\d+)\]", tree)
    assert found, tree
    return int(found[1])


async def await_page(agent: Agent, words: str) -> None:
    with anyio.fail_after(WAIT_LIMIT_SECONDS):
        while words not in (await agent.call("browser_read"))["tree"]:
            await anyio.sleep(1)


async def screenshot(agent: Agent) -> str:
    picture = (await agent.client.call_tool("desktop_screenshot", {"vm": VM})).content[0]
    assert isinstance(picture, types.ImageContent) and picture.mime_type == "image/png", picture
    return picture.data


async def the_form_is_filled_through_the_browser(agent: Agent) -> None:
    assert (await agent.call("browser_open", url="localhost:8000"))["title"] == "Guests"
    await agent.call("browser_fill", element=await element(agent, 'textbox "Name"'), text="Ada")
    await agent.call("browser_fill", element=await element(agent, 'combobox "Room"'), text="loft")
    await agent.refused("no element", "browser_click", element=999_999)
    clicked = await agent.call("browser_click", element=await element(agent, 'button "Book"'))
    assert clicked["accepted_dialog"] == "Sure?", clicked
    await await_page(agent, 'text "Ada"')
    assert await agent.output("sqlite3 app.db 'select * from guests'", VM) == "Ada|loft"
    messages = (await agent.call("browser_console"))["messages"]
    assert messages[-1]["level"] == "error" and "a fault of the page" in messages[-1]["message"], messages


async def the_mouse_and_the_keyboard_work(agent: Agent) -> None:
    await agent.call("desktop_click", x=640, y=600)
    await agent.call("desktop_key", keys="ctrl+l")
    await agent.call("desktop_type", text="localhost:8000/?name=Bo&room=barn")
    await agent.call("desktop_key", keys="Return")
    await await_page(agent, "Ada Bo")
    await agent.call("desktop_scroll", x=640, y=600, direction="down")
    await await_page(agent, 'page "Scrolled"')
    await agent.refused("no such key", "desktop_key", keys="Nonsense")
    await agent.refused("1280 by 800", "desktop_click", x=1280, y=0)


async def the_user_sees_the_same_and_no_other_page_does(agent: Agent) -> None:
    viewer, app_port = sys.argv[2:]
    screen = f"ws://{viewer.split('/')[2]}/{viewer.rsplit('=', 1)[1]}"
    with users_browser() as browser:
        browser.ask("url", {"url": viewer})
        deadline = time.monotonic() + WAIT_LIMIT_SECONDS
        while (seen := browser.run(COMPARE, await screenshot(agent)))[0] < 0.99:
            assert time.monotonic() < deadline, seen
        red, green, blue = seen[1]
        assert green > 240 and max(red, blue) < 128, seen
        assert [browser.run(CONNECT, url) for url in (screen, screen + "0")] == ["connected", "refused"]
        browser.ask("url", {"url": f"http://127.0.0.1:{app_port}"})
        assert browser.run(CONNECT, screen) == "refused"


async def the_policy_holds_for_the_browser(agent: Agent) -> None:
    await agent.refused("net::", "browser_open", url="https://a.test")
    events = (await agent.call("vm_network_log", vm=VM))["events"]
    assert "a.test" in json.dumps(events) and not any(event["allowed"] for event in events), events


async def main() -> None:
    async with connect("auto") as agent:
        assert "browser_open" in [tool.name for tool in (await agent.client.list_tools()).tools]
        await the_form_is_filled_through_the_browser(agent)
        await the_mouse_and_the_keyboard_work(agent)
        await the_user_sees_the_same_and_no_other_page_does(agent)
        await the_policy_holds_for_the_browser(agent)


if __name__ == "__main__":
    anyio.run(main)
