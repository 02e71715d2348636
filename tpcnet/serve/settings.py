"""Where the server listens, who may use it, and how much they may ask."""

import ipaddress
from dataclasses import dataclass, field

from tpcnet.errors import TPCNetError

TOKEN_VARIABLE = "TPCNET_TOKEN"  # not an option, which every user of the machine could read
_SHORTEST_TOKEN = 16


@dataclass(frozen=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = 8000
    token: str | None = field(default=None, repr=False)
    allowed_hosts: tuple[str, ...] = ()
    max_megabytes: float = 100
    max_megapixels: float = 110
    max_queue: int = 32
    upload_seconds: float = 120

    def __post_init__(self) -> None:
        exposed = self.allowed_hosts or not is_loopback(self.host)
        if (exposed or self.token) and len(self.token or "") < _SHORTEST_TOKEN:
            raise TPCNetError(
                f"serving other machines needs a token of {_SHORTEST_TOKEN} characters or more; "
                f"set one with: export {TOKEN_VARIABLE}=$(openssl rand -hex 16)"
            )

    @property
    def max_bytes(self) -> int:
        return int(1e6 * self.max_megabytes)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
