import os
import subprocess
import sys

import pytest

from tpcnet.core import cache
from tpcnet.core.cache import Cached


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TPCNET_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_an_entry_is_made_once_for_its_key():
    assert Cached("things", 1, "a").read_or_make(lambda: b"first") == b"first"
    assert Cached("things", 1, "a").read_or_make(lambda: b"second") == b"first"
    assert Cached("things", "1", "a").read() is None
    assert Cached("others", 1, "a").read_json() is None


def test_any_damage_is_a_miss():
    entry = Cached("things", 1)
    entry.write(b"content")
    whole = entry.path.read_bytes()
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            entry.path.write_bytes(damaged)
            assert entry.read() is None
    assert entry.read_or_make(lambda: b"again") == entry.read() == b"again"


def test_a_cache_that_cannot_be_written_costs_only_time(folder):
    folder.write_text("a file where the folder should be")
    assert Cached("things", 1).read_or_make(lambda: b"made") == b"made"


def test_a_failure_is_passed_on_and_not_kept():
    def fail():
        raise OSError("the maker's own")

    with pytest.raises(OSError, match="maker's own"):
        Cached("things", 1).read_or_make(fail)
    assert Cached("things", 1).read_or_make(lambda: b"made") == b"made"


def test_what_went_unused_for_longest_makes_room(monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 3500)
    entries = [Cached("things", index) for index in range(4)]
    for age, entry in enumerate(entries[:3]):
        entry.write(bytes(1000))
        os.utime(entry.path, (age, age))
    entries[0].read()
    entries[3].write(bytes(1000))
    assert [entry.path.exists() for entry in entries] == [True, False, True, True]


def test_processes_that_ask_at_once_make_it_once(tmp_path):
    script = (
        "import sys, time; from tpcnet.core.cache import Cached\n"
        "def make(): print('made'); time.sleep(0.5); return b'it'\n"
        "print('ready', flush=True); sys.stdin.read()\n"
        "assert Cached('things', 1).read_or_make(make) == b'it'"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    children = [subprocess.Popen([sys.executable, "-c", script], **pipes) for _ in range(3)]
    assert [child.stdout.readline() for child in children] == ["ready\n"] * 3
    for child in children:
        child.stdin.close()
    assert "".join(child.stdout.read() for child in children) == "made\n"
    assert [child.wait() for child in children] == [0] * 3
