"""The `tpcnet` command. Each verb's module has `add_arguments` and `run`."""

import argparse
import io
import logging
import sys
from collections.abc import Sequence

from tpcnet.cli import bench, build, check, enhance, evaluate, export, info, serve, train, verify
from tpcnet.cli.console import LogHandler
from tpcnet.errors import TPCNetError
from tpcnet.version import __version__

_VERBS = {
    "enhance": enhance,
    "export": export,
    "build": build,
    "verify": verify,
    "check": check,
    "bench": bench,
    "info": info,
    "train": train,
    "eval": evaluate,
    "serve": serve,
}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="tpcnet", description="Turn dark photos into well-lit ones."
    )
    parser.add_argument("--version", action="version", version=__version__)
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="COMMAND")
    for name, module in _VERBS.items():
        module.add_arguments(
            verbs.add_parser(name, help=module.__doc__, description=module.__doc__)
        )
    options = parser.parse_args(arguments)

    if isinstance(sys.stdout, io.TextIOWrapper):  # a file name need not be valid text
        sys.stdout.reconfigure(errors="backslashreplace")
    logger, handler = logging.getLogger("tpcnet"), LogHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        return int(_VERBS[options.verb].run(options) or 0)
    except (TPCNetError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted; no file is half written", file=sys.stderr)
        return 130
    finally:
        logger.removeHandler(handler)
