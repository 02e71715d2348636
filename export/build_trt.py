"""Build a TensorRT engine: the same as `tpcnet build`."""

import sys

from tpcnet.cli import main

if __name__ == "__main__":
    sys.exit(main(["build", *sys.argv[1:]]))
