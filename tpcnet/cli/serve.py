"""Serve an HTTP endpoint, and a page to try a photo."""

import argparse
import os
import socket

from tpcnet.cli.options import add_enhancer_options, make_enhancer, number
from tpcnet.errors import TPCNetError, require
from tpcnet.serve.settings import TOKEN_VARIABLE, Settings

_LIMITS = {
    "max_megabytes": float,
    "max_megapixels": float,
    "max_queue": int,
    "upload_seconds": float,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--host", default=Settings.host, help=f"any but loopback needs ${TOKEN_VARIABLE}"
    )
    parser.add_argument(
        "--port", type=number(int, zero=True), default=Settings.port, help="0 takes a free one"
    )
    parser.add_argument(
        "--allow-host",
        type=str.lower,
        action="append",
        default=[],
        metavar="NAME",
        help="a name under which a proxy on this machine reaches the server",
    )
    for name, kind in _LIMITS.items():
        option, default = f"--{name.replace('_', '-')}", getattr(Settings, name)
        parser.add_argument(option, type=number(kind), default=default, help="default: %(default)s")
    add_enhancer_options(parser)


def run(options: argparse.Namespace) -> None:
    token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
    limits = {name: getattr(options, name) for name in _LIMITS}
    settings = Settings(options.host, options.port, token, tuple(options.allow_host), **limits)
    for module in ("fastapi", "prometheus_client", "python_multipart"):
        require(module, "serve", "serve")
    uvicorn = require("uvicorn", "serve", "serve")
    from tpcnet.serve.app import create_app

    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family)
    except (OSError, OverflowError) as error:
        raise TPCNetError(f"cannot listen ({error}); choose another --port or --host") from error
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        app = create_app(make_enhancer(options), settings)
        host = f"[{settings.host}]" if family == socket.AF_INET6 else settings.host
        print(f"serving on http://{host}:{listener.getsockname()[1]}", flush=True)
        config = uvicorn.Config(app, log_level="warning", access_log=False, ws="none")
        uvicorn.Server(config).run([listener])
