"""Third-party weights that some losses and metrics need. Each is fetched once, when asked for."""

import logging
from pathlib import Path

import torch

from tpcnet.core.cache import cache_dir
from tpcnet.core.privacy import disable_hub_telemetry
from tpcnet.errors import UnavailableError, require

log = logging.getLogger(__name__)


def from_url(url: str, sha256_prefix: str) -> Path:
    path = cache_dir() / "downloads" / url.rpartition("/")[2]
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        log.info("downloading %s (once)", url)
        try:
            torch.hub.download_url_to_file(url, str(path), sha256_prefix, progress=False)
        except (OSError, RuntimeError) as error:
            raise UnavailableError(
                f"cannot download {url} ({error}); put a copy at {path}"
            ) from error
    return path


def from_hub(repository: str, name: str) -> Path:
    disable_hub_telemetry()
    hub = require("huggingface_hub", "train", f"downloading {repository}")
    try:
        return Path(hub.hf_hub_download(repository, name))
    except Exception as error:  # the hub's client has many kinds
        raise UnavailableError(
            f"cannot download {repository} from huggingface.co ({error}); connect once"
        ) from error
