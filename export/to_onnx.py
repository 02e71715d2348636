"""Export a checkpoint to simplified ONNX: the same as `tpcnet export`."""

import sys

from tpcnet.cli import main

if __name__ == "__main__":
    sys.exit(main(["export", *sys.argv[1:]]))
