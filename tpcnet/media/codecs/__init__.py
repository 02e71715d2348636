"""One module for each imaging library. Each has `open_photo` and `encode`."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from tpcnet.media.picture import Photo

_NO_MEMORY = re.compile(
    r"(out of|insufficient|not enough|allocate) memory|bad_alloc"
    r"|memory allocation(?! error: security limit)"  # which is libheif's word for a damaged size
    r"|creat\w+ thread|start new thread",  # a thread's stack is memory too
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Header:
    size: tuple[int, int]  # upright height and width
    decode: Callable[[], Photo]  # while the file is open


def is_out_of_memory(error: Exception) -> bool:
    """The libraries have one type for all their errors, so only the words tell."""
    return isinstance(error, MemoryError) or bool(_NO_MEMORY.search(str(error)))
