"""Files of machine code. Loading one runs it, so only those that nobody else can write are read."""

import contextlib
import hashlib
import os
import stat
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import platformdirs

# A program takes 2 to 30 kB, so a full cache holds some tens of MB.
_SLOTS = 2048
_LARGEST_KEPT = 2**18


def load(name: str, key: bytes = b"") -> bytes | None:
    """The code that was stored under a name and a key, if it is whole."""
    for folder in _folders():
        with contextlib.suppress(OSError), (folder / name).open("rb") as file:
            if _is_safe_folder(folder) and _is_safe(os.fstat(file.fileno()), stat.S_IWGRP):
                checksum, code = file.read(32), file.read()
                if checksum == _checksum(name, key, code):
                    return code
    return None


def store(name: str, code: bytes, key: bytes = b"") -> None:
    """Keep code in the first folder that will do. If none will, each process compiles its own."""
    for folder in _folders():
        with contextlib.suppress(OSError):
            folder.mkdir(0o700, parents=True, exist_ok=True)
            if _is_safe_folder(folder):
                _write_whole(folder / name, _checksum(name, key, code) + code)
                return


def _write_whole(path: Path, contents: bytes) -> None:
    """No reader sees a part of the file, and a full disk leaves none behind."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(contents)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)


def recall(key: bytes) -> bytes | None:
    """The code that `keep` was given with this key, if it is still there."""
    return load(_slot(key), key)


def keep(key: bytes, code: bytes) -> None:
    """Store one of a great many programs, in place of whichever had its slot.

    So the cache is bounded, and no process has to list it or lock it.
    """
    if len(code) <= _LARGEST_KEPT:
        store(_slot(key), code, key)


def _slot(key: bytes) -> str:
    return f"program-{zlib.crc32(key) % _SLOTS}.o"


def _folders() -> Iterator[Path]:
    """A container may have no home folder, or one that is read-only."""
    with contextlib.suppress(RuntimeError, KeyError, OSError):
        if (folder := platformdirs.user_cache_path("unibayes")).is_absolute():
            yield folder
    if hasattr(os, "geteuid"):
        with contextlib.suppress(OSError):
            yield Path(tempfile.gettempdir(), f"unibayes-{os.geteuid()}")


def _is_safe_folder(folder: Path) -> bool:
    """Its group may write to it, as many systems arrange: each file is checked too."""
    return _is_safe(folder.stat(), 0)


def _is_safe(status: os.stat_result, also_forbidden: int) -> bool:
    if not hasattr(os, "geteuid"):  # Windows keeps a user's own folders private.
        return True
    is_ours = status.st_uid in (os.geteuid(), 0)
    return is_ours and not status.st_mode & (stat.S_IWOTH | also_forbidden)


def _checksum(name: str, key: bytes, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + key + code).digest()
