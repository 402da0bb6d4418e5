"""Keep directory names, which often identify a person, out of exported files."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath, PureWindowsPath
from typing import Any

from platformdirs import user_cache_path

# An absolute path, or a relative one that ends in a file name with a suffix.
_PATH = re.compile(r"(?:~|[A-Za-z]:)?[\\/].*[\\/].*|.*\S[\\/][^\s\\/][^\\/]*\.[A-Za-z]\w*")
_DIRECTORY_IN_TEXT = re.compile(r"""(?<![^\s'"(])(?:[A-Za-z]:)?[\\/]+(?:[^\s\\/'"]+[\\/]+)+""")


def strip_directories(data: Any) -> Any:
    """Return a copy of nested plain data in which each path, as a `Path` or a string, is reduced to its file name."""
    if isinstance(data, Mapping):
        return {key: strip_directories(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [strip_directories(value) for value in data]
    if isinstance(data, PurePath) or (isinstance(data, str) and "://" not in data and _PATH.fullmatch(data)):
        return PureWindowsPath(data).name  # splits at both separators
    return data


def strip_directories_from_text(text: str, paths: Iterable[Path] = ()) -> str:
    """Remove the directories of absolute paths from a message. Those above `paths` may contain spaces."""
    parents = {parent for path in paths for form in (path, Path(os.path.realpath(path))) for parent in form.parents}
    for prefix in sorted((f"{parent}{os.sep}" for parent in parents if parent.name), key=len, reverse=True):
        text = text.replace(prefix, "").replace(repr(prefix)[1:-1], "")  # OSError prints a path's repr
    return _DIRECTORY_IN_TEXT.sub("", text)


def get_relative_path(path: Path, directory: Path) -> str:
    """Return `path` relative to `directory`, with forward slashes. On another Windows drive it stays absolute."""
    return Path(os.path.relpath(path, directory) if path.drive == directory.drive else path).as_posix()


def get_cache_directory() -> Path:
    """Return NAPARI_PAT_CACHE, or else the user's cache directory."""
    return Path(os.environ.get("NAPARI_PAT_CACHE") or user_cache_path("napari-pat"))


def find_common_directory(paths: Iterable[Path]) -> str:
    """Return the deepest directory that holds all `paths`; "" if they are on different Windows drives."""
    parents = [path.parent for path in paths]
    return os.path.commonpath(parents) if len({parent.drive for parent in parents}) == 1 else ""


def escape_surrogates(text: str) -> str:
    """Return `text` as valid Unicode. The bytes of a file name that is not UTF-8 become escapes such as `\\xfc`."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")
