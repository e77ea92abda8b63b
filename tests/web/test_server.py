import json
from base64 import b64decode
from http.client import HTTPConnection
from urllib.parse import urlsplit

import cv2
import numpy as np
import pytest

from evseg import Events, InputError
from evseg.core.geometry.view import View
from evseg.core.windows import Window
from evseg.inference.live.loop import LiveResult
from evseg.inference.segmentation import Segmentation
from evseg.inference.tracking.objects import TrackedObject
from evseg.web.live import live_page
from evseg.web.server import Response, serve


def ask(address, path, method="GET", body=None, **headers):
    url = urlsplit(address)
    connection = HTTPConnection(url.hostname, url.port)
    connection.request(method, path if path.startswith("/") else url.path + path, body, headers)
    response = connection.getresponse()
    return response.status, response.read(), response.headers


@pytest.fixture(scope="module")
def site():
    saved = []

    def save(request):
        if request.body is None:
            raise InputError("Give a label.")
        saved.append(request.body)
        return Response.json(request.query)

    with serve("live", {"POST save": save}) as address:
        yield address, f"http://{urlsplit(address).netloc}", saved


def test_the_page_reads_and_writes(site):
    address, origin, saved = site
    status, page, headers = ask(address, "")
    assert urlsplit(address).hostname == "127.0.0.1"
    assert status == 200 and b"live.js" in page and "default-src 'self'" in headers["Content-Security-Policy"]
    assert ask(address, "live.js")[2]["Content-Type"].startswith("text/javascript")
    assert ask(address, "save?frame=3", "POST", b'{"a": 1}', Origin=origin)[:2] == (200, b'{"frame": "3"}')
    assert saved.pop() == {"a": 1}


def test_nothing_else_does(site):
    address, origin, saved = site
    refused = [
        ask(address, "/"),
        ask(address, "/wrong/live.js"),
        ask(address, "", Host="example.invalid"),
        ask(address, "", Origin="http://example.invalid"),
        ask(address, "/wrong/save", "POST", b"1", Origin=origin),
        ask(address, "save", "POST", b"1"),
        ask(address, "save", "POST", b"1", Origin="null"),
        ask(address, "save", "POST", b"1", Origin="http://127.0.0.1:1"),
        ask(address, "save", "POST", b"1", Origin="http://example.invalid", Host="example.invalid"),
    ]
    assert [status for status, *_ in refused] == [403] * len(refused)
    assert [ask(address, path)[0] for path in ("../server.py", "save")] == [404, 404]
    assert not saved


def test_a_bad_request_gets_its_cause(site):
    address, origin, _ = site
    for body, headers, cause in [
        (b"{", {}, "JSON"),
        (b"null", {}, "label"),
        (b"", {"Content-Length": "99999999"}, "MiB"),
    ]:
        status, answer, _ = ask(address, "save", "POST", body, Origin=origin, **headers)
        assert status == 400 and cause in json.loads(answer)["error"]


def test_a_port_in_use_is_named(site):
    with pytest.raises(InputError, match="another --port"), serve("live", {}, urlsplit(site[0]).port):
        pass


def test_the_live_page_gets_the_latest_result():
    ids = np.zeros((1, 60, 80), np.uint16)
    ids[0, 20:40, 30:50] = 4
    found = TrackedObject.measure(4, ids[0] > 0, (300, 0), 0.9)
    window = Window(Events([1], [1], [5], [1]), 0, 50_000)
    result = Segmentation(window, View(80, 60), (), (ids > 0).view(np.uint8), ids, None, (found,))
    with live_page("<b>.raw") as (address, show):
        assert json.loads(ask(address, "state")[1]) == {"title": "<b>.raw", "count": 0}
        for skipped in (0, 3):
            show(LiveResult(result, 50_000, 0.012, skipped, 0))
        state = json.loads(ask(address, "state?seen=0")[1])
    assert (state["count"], state["skipped"], state["latency_ms"], state["objects"][0]["vx"]) == (
        2,
        3,
        12,
        300,
    )
    picture = cv2.imdecode(np.frombuffer(b64decode(state["picture"].partition(",")[2]), np.uint8), 1)
    assert np.abs(picture[..., ::-1] - result.picture().astype(int)).mean() < 4
