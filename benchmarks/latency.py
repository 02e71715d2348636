"""Time every usable backend: the same as `tpcnet bench`."""

import sys

from tpcnet.cli import main

if __name__ == "__main__":
    sys.exit(main(["bench", *sys.argv[1:]]))
