"""Finding dark and well-lit pairs in folders as people have them."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from tpcnet.errors import ImageError, TPCNetError
from tpcnet.media.formats import NAMES, UNREADABLE_SUFFIXES
from tpcnet.media.photo import is_photo, photo_size

DARK_FOLDERS = ("low", "dark", "input")
LIT_FOLDERS = ("high", "normal", "gt", "target")
SPLIT_FOLDERS = {"train": ("train", "our485"), "test": ("test", "eval15", "eval")}

_ROLE = "|".join(DARK_FOLDERS + LIT_FOLDERS)
_ROLE_IN_NAME = re.compile(rf"^({_ROLE})[-_ ]*|[-_ ]+({_ROLE})$")
_FAULTS_SHOWN = 50


@dataclass(frozen=True)
class Pair:
    dark: Path
    lit: Path


def find_split(root: Path, split: str) -> Path:
    """`root` itself, or its training or test folder if it holds a whole data set."""
    if not root.is_dir():
        raise TPCNetError(f"{root} is not a folder; give a folder of photos")
    return root if child(root, DARK_FOLDERS) else child(root, SPLIT_FOLDERS[split]) or root


def child(folder: Path, names: tuple[str, ...]) -> Path | None:
    found = [path for path in folder.iterdir() if path.is_dir() and path.name.lower() in names]
    if len(found) > 1:
        raise TPCNetError(f"{found[0]} and {found[1]} play the same part; move one of them away")
    return found[0] if found else None


def photos_in(paths: list[Path]) -> list[Path]:
    """The files that are named, and the photos under the folders that are."""
    return [file for path in paths for file in (photos_under(path) if path.is_dir() else [path])]


def photos_under(folder: Path) -> list[Path]:
    """Every photo below `folder`. Images in other formats are refused, not passed over."""
    paths = [
        path
        for path in sorted(folder.rglob("*"))
        if not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]
    if others := [path for path in paths if path.suffix.lower() in UNREADABLE_SUFFIXES]:
        raise faults_error([f"{path} is not {NAMES}" for path in others], "convert them")
    if photos := list(filter(is_photo, paths)):
        return photos
    raise TPCNetError(f"{folder} holds no JPEG or PNG photos")


def find_pairs(root: Path, split: str) -> list[Pair]:
    """Every pair under `root`, or an error that names each file that does not pair."""
    folder = find_split(root, split)
    dark_root, lit_root = child(folder, DARK_FOLDERS), child(folder, LIT_FOLDERS)
    if dark_root is None or lit_root is None:
        raise TPCNetError(
            f"{folder} needs a folder of dark photos ({', '.join(DARK_FOLDERS)}) "
            f"beside one of well-lit photos ({', '.join(LIT_FOLDERS)})"
        )
    lit_photos = photos_under(lit_root)
    partners = Partners(lit_root, lit_photos)
    pairs, faults = [], []
    for dark in photos_under(dark_root):
        found = partners.of(dark.relative_to(dark_root))
        if len(found) == 1:
            pairs.append(Pair(dark, found[0]))
        elif found:
            faults.append(f"{dark} could pair with {found[0].name} or {found[1].name}")
        else:
            faults.append(f"{dark} has no well-lit partner")
    unused = set(lit_photos) - {pair.lit for pair in pairs}
    faults += [f"{lit} has no dark partner" for lit in sorted(unused)]
    faults += filter(None, (size_fault(pair.dark, pair.lit) for pair in pairs))
    if faults:
        raise faults_error(faults, "repair them or move them away")
    return pairs


class Partners:
    """Looks a photo up by the relative path of its counterpart in another folder."""

    def __init__(self, root: Path, photos: list[Path]) -> None:
        self._by_name: dict[tuple[Path, str], list[Path]] = defaultdict(list)
        self._by_folder: dict[Path, list[Path]] = defaultdict(list)
        for photo in photos:
            relative = photo.relative_to(root)
            self._by_name[_name_key(relative)].append(photo)
            self._by_folder[relative.parent].append(photo)

    def of(self, relative: Path, whole_scene: bool = True) -> list[Path]:
        """With `whole_scene`, a subfolder's only photo is the partner of all in that subfolder."""
        if named := self._by_name[_name_key(relative)]:
            return named
        scene = self._by_folder[relative.parent]
        return scene if whole_scene and len(scene) == 1 and relative.parent != Path() else []


def size_fault(first: Path, second: Path) -> str | None:
    try:
        sizes = photo_size(first), photo_size(second)
    except ImageError as error:
        return str(error)
    if sizes[0] == sizes[1]:
        return None
    return f"{first} is {sizes[0][0]}x{sizes[0][1]}, but {second} is {sizes[1][0]}x{sizes[1][1]}"


def faults_error(faults: list[str], remedy: str) -> TPCNetError:
    lines = faults[:_FAULTS_SHOWN]
    if len(faults) > _FAULTS_SHOWN:
        lines.append(f"and {len(faults) - _FAULTS_SHOWN} more")
    return TPCNetError("\n  ".join([f"some files cannot be used; {remedy}:", *lines]))


def _name_key(relative: Path) -> tuple[Path, str]:
    return relative.parent, _ROLE_IN_NAME.sub("", relative.stem.lower())
