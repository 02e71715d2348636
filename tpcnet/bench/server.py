"""The server under load, on loopback."""

import http.client
import io
import os
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import psutil

from tpcnet.bench.interfaces import bare, in_turns
from tpcnet.core.pixels import psnr
from tpcnet.inference.enhancer import Enhancer
from tpcnet.media.formats import JPEG, PNG
from tpcnet.media.photo import Photo, encode_photo, open_photo
from tpcnet.parity.probes import dark_photo

_CLIENTS, _REQUESTS, _QUARTERS = 16, 2000, 4


def server(enhancer: Enhancer, place: Path) -> Iterator[str]:
    command = [sys.executable, "-m", "tpcnet", "serve", "--port", "0"]
    without_token = os.environ | {"TPCNET_TOKEN": ""}
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, env=without_token, text=True) as process,
        ThreadPoolExecutor(_CLIENTS) as clients,
    ):
        try:
            assert process.stdout
            post = partial(_post, process.stdout.readline().split("//")[1].strip())
            photos = [dark_photo((400, 600), 0.5 + index / 40) for index in range(3 * _CLIENTS)]
            files = [encode_photo(Photo(photo), JPEG, "a photo") for photo in photos]
            statuses: list[int] = []
            alone, served = in_turns(
                partial(bare, enhancer, photos),
                lambda: statuses.extend(status for status, _ in clients.map(post, files)),
            )
            yield (
                f"server, {_CLIENTS} clients, 400x600 JPEGs: {alone / served:.0%} of the bare "
                f"model's throughput, {len(statuses) - statuses.count(200)} refused"
            )

            wrong, megabytes = 0, []
            for quarter in range(_QUARTERS):
                numbers = range(quarter, _REQUESTS, _QUARTERS)
                answers = list(clients.map(post, map(_request, numbers)))
                wrong += sum(
                    not _is_right(enhancer, *each) for each in zip(numbers, answers, strict=True)
                )
                megabytes.append(round(psutil.Process(process.pid).memory_info().rss / 1e6))
            yield (
                f"{_REQUESTS} requests, a fifth of them bad, each of a new size: {wrong} wrong or "
                f"lost; memory after each quarter, in MB: {megabytes}"
            )
        finally:
            process.terminate()


def _post(address: str, content: bytes) -> tuple[int, bytes]:
    connection = http.client.HTTPConnection(address, timeout=300)
    try:
        connection.request("POST", "/enhance", content)
        answer = connection.getresponse()
        return answer.status, answer.read()
    finally:
        connection.close()


def _photo(number: int) -> Photo:
    return Photo(dark_photo((32 + number % 47 * 8, 32 + number // 47 * 12), 0.5 + number % 7 / 2))


def _request(number: int) -> bytes:
    content = encode_photo(_photo(number), PNG, "a photo")
    return content if number % 5 else content[: number % len(content) // 2]


def _is_right(enhancer: Enhancer, number: int, answer: tuple[int, bytes]) -> bool:
    status, content = answer
    if status != 200 or number % 5 == 0:
        return status == 422 and number % 5 == 0
    found = open_photo(io.BytesIO(content), "the answer")[0].decode().rgb
    expected = enhancer(_photo(number).rgb)
    return bool(found.shape == expected.shape and psnr(found, expected) > 50)
