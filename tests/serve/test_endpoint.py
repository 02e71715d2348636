import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.media.tagged import LINEAR, saved, viewed
from tpcnet.media.gamut import SRGB
from tpcnet.media.icc import profile_of
from tpcnet.parity.probes import dark_photo

TOKEN = "0123456789abcdef"


def queue_length(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return next(each for each in families if each.name == "tpcnet_queue_length").samples[0].value


def wait_for_queue(client, length):
    deadline = time.monotonic() + 30
    while queue_length(client) != length:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def start_upload(server, length, kind="image/png", first=b"x"):
    connection = socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2])))
    head = f"POST /enhance HTTP/1.1\r\nHost: localhost\r\nContent-Type: {kind}\r\n"
    connection.sendall(f"{head}Content-Length: {length}\r\n\r\n".encode() + first)
    return connection


def test_a_body_and_a_form_give_what_the_command_writes(server, encoded, cli):
    Path("a.jpg").write_bytes(dark := encoded(suffix=".jpg"))
    cli("enhance", "a.jpg", "-o", "b.jpg", "--backend", "onnxruntime")
    cli("enhance", "a.jpg", "-o", "b.webp", "--backend", "onnxruntime", "--strength", 0.5)
    body = server.client.post("/enhance", content=dark)
    assert (body.content, body.headers["content-type"]) == (
        Path("b.jpg").read_bytes(),
        "image/jpeg",
    )
    settings = {"strength": "0.5", "format": "WebP"}
    for place in "data", "params":
        form = server.client.post("/enhance", files={"file": ("a.jpg", dark)}, **{place: settings})
        assert form.content == Path("b.webp").read_bytes()


def test_many_clients_each_get_their_own_photo(server, encoded):
    photos = [encoded((16 + index, 24), exposure=1 + index / 4) for index in range(12)]

    def post(photo):
        return server.client.post("/enhance", content=photo).raise_for_status().content

    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(post, photos)) == list(map(post, photos))


def test_a_file_name_stays_text(server, encoded):
    name = 'C:\\x\\<b>é"; a=b.png'
    answer = server.client.post("/enhance", files={"file": (name, encoded())})
    kind, value = answer.headers["content-disposition"].split("; ")
    assert (kind, value[:28]) == ("attachment", "filename*=UTF-8''%3Cb%3E%C3%")


def test_bad_requests_get_their_cause(server, encoded):
    cases = [
        ({"content": b""}, 422, "is empty"),
        ({"content": b"hello"}, 422, "is not a JPEG"),
        ({"content": encoded()[:300]}, 422, "truncated"),
        ({"content": encoded((1100, 1000), ".jpg")}, 413, "limit of 1 megapixels"),
        ({"content": iter(4 * [bytes(10**6)])}, 413, "limit of 3 MB"),
        ({"content": encoded(), "params": {"strength": "nan"}}, 400, "from 0 to 3"),
        ({"content": encoded(), "params": {"format": "gif"}}, 400, "one of jpeg"),
        ({"files": {"strength": (None, "1")}}, 400, "no file"),
        ({"content": b"x", "headers": {"content-type": "multipart/form-data"}}, 400, "form"),
    ]
    for request, status, cause in cases:
        answer = server.client.post("/enhance", **request)
        assert (answer.status_code, cause in answer.json()["detail"]) == (status, True), answer.text
    with start_upload(server, 10**10) as connection:  # refused before its body comes
        assert b" 413 " in connection.recv(100)
    assert 'tpcnet_request_seconds_count{status="413"} 3' in server.client.get("/metrics").text


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "example.org"},
        {"host": "127.0.0.1.example.org"},
        {"origin": "http://example.org"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site"},
    ],
)
def test_other_sites_are_refused(server, encoded, headers):
    assert server.client.post("/enhance", content=encoded(), headers=headers).status_code == 403
    assert server.client.get("/model", headers=headers).status_code == 403


def test_it_describes_itself(server):
    about = server.client.get("/model").json()
    assert (about["backend"], about["limits"]["max_megabytes"]) == ("onnxruntime", 3)
    operation = server.client.get("/openapi.json").json()["paths"]["/enhance"]["post"]
    assert [each["name"] for each in operation["parameters"]] == ["strength", "format"]
    assert "multipart/form-data" in operation["requestBody"]["content"]


def test_a_large_form_never_touches_the_disk(server):
    part = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n' + bytes(
        2_500_000
    )
    with start_upload(server, 2_900_000, "multipart/form-data; boundary=b", part):
        wait_for_queue(server.client, 1)
        time.sleep(0.3)
        assert not [
            each
            for each in Path(f"/proc/{server.process.pid}/fd").glob("*")
            if "deleted" in str(each.resolve())
        ]
    wait_for_queue(server.client, 0)


def test_a_token_guards_all_but_the_page_and_health(serving, encoded):
    with serving("--allow-host", "photos.example.org", token=TOKEN) as server:
        client = server.client
        assert [client.get(path).status_code for path in ("/", "/health", "/metrics")] == [
            200,
            200,
            401,
        ]
        for token, status in (TOKEN[:-1], 401), (TOKEN, 200):
            headers = {"authorization": f"Bearer {token}", "host": "photos.example.org"}
            assert client.post("/enhance", content=encoded(), headers=headers).status_code == status


def test_a_full_queue_a_stalled_upload_health_and_sigterm(serving, encoded):
    with serving("--max-queue", 2, "--upload-seconds", 1) as server, ThreadPoolExecutor() as pool:
        client = server.client
        with start_upload(server, 100) as first, start_upload(server, 100):
            wait_for_queue(client, 2)
            full = client.post("/enhance", content=encoded())
            assert (full.status_code, full.headers["retry-after"]) == (503, "1")
            assert b" 408 " in first.recv(100)
        wait_for_queue(client, 0)

        large = [
            pool.submit(client.post, "/enhance", content=encoded((400, 600))) for _ in range(2)
        ]
        wait_for_queue(client, 2)
        assert client.get("/health").json() == {"status": "ok"}
        server.process.terminate()
        assert not all(each.done() for each in large)
        assert [each.result().status_code for each in large] == [200, 200]


def test_a_photo_in_another_profile_gets_the_look_of_its_srgb_twin(server):
    dark = dark_photo((40, 60))
    linear = saved(SRGB.convert(dark, LINEAR, "uint16"), ".png", profile_of(LINEAR))
    twins = (server.client.post("/enhance", content=each) for each in (saved(dark, ".png"), linear))
    expected, found = (viewed(answer.content) for answer in twins)
    assert abs(found - expected).mean() < 1
