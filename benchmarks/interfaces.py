"""Time a process, folders, video, the server, huge photos, C++, export and a training step."""

import argparse
import tempfile
from pathlib import Path

from tpcnet import Enhancer
from tpcnet.bench.interfaces import folder, huge, process, tiles, video
from tpcnet.bench.server import server
from tpcnet.bench.toolchain import cpp, export, training

PARTS = {
    part.__name__: part
    for part in (process, folder, video, server, tiles, huge, cpp, export, training)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    names = parser.parse_args().only
    print(f"on {(enhancer := Enhancer()).choice}")
    for name in names:
        with tempfile.TemporaryDirectory() as place:
            for line in PARTS[name](enhancer, Path(place)):
                print(line, flush=True)
