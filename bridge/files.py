"""Files that are whole or absent whenever the process dies, and stay where they belong."""

import errno
import os
import re
import sys
import time
import zlib
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PureWindowsPath
from typing import BinaryIO, Self

from bridge.errors import FileInUseError, InputError, PlaybridgeError

PARTIAL = ".partial"  # the suffix of a file that is still being written
MAX_PATH = 260  # characters in a path on Windows, unless its owner has lifted that limit

_LFS_POINTER = b"version https://git-lfs"
_JUNCTION = 0xA0000003  # the reparse tag of what `mklink /J` makes
_PAUSES = 0.01, 0.05, 0.25, 1.0, 2.0  # seconds
_FORBIDDEN = re.compile(r'[\x00-\x1f\x7f-\x9f\ud800-\udfff<>:"/\\|?*%]|^[. ]|[. ]\Z')
_RESERVED = re.compile(  # Windows' devices, and what else lives in a run's folder
    r"(con(in\$|out\$)?|prn|aux|nul|(com|lpt)[\d¹²³]) *(\..*)?"
    r"|run_logs|metrics\.csv|report\.html|.*\.(json|yaml|onnx)",
    re.IGNORECASE,
)


class Closing:
    """A `with` block closes it."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def write_file(path: Path, data: bytes | memoryview) -> None:
    with atomic_write(path) as file:
        file.write(data)


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Write, sync, rename: `path` keeps its old content unless the block ends well."""
    path = with_room(path, len(PARTIAL) + 1)
    partial = path.with_name(f".{path.name}{PARTIAL}")
    try:
        partial.unlink(missing_ok=True)  # never write through a link that somebody left there
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        _replace(partial, path)
    except OSError as error:
        cure = " Free some space." if error.errno in (errno.ENOSPC, errno.EDQUOT) else ""
        raise PlaybridgeError(
            f"Can't write {path}: {error.strerror or error}. Any earlier version of it is intact."
            + cure
        ) from error
    finally:
        with suppress(OSError):
            partial.unlink(missing_ok=True)
    _sync_folder(path.parent)


def _replace(source: Path, target: Path) -> None:
    """Windows refuses while Unity, an editor or a virus scanner has either file open."""
    for pause in _PAUSES:
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(pause)
    try:
        source.replace(target)
    except PermissionError as error:
        if not target.is_file():
            raise
        raise FileInUseError(
            f"Can't write {target}: it is open in another program, or read-only."
        ) from error


def _sync_folder(folder: Path) -> None:
    """Makes a rename survive a power cut, where the system lets a folder be opened."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def is_link(path: Path) -> bool:
    """A symbolic link, or a junction: the link to a folder that any user of Windows can make."""
    with suppress(OSError, ValueError):
        return path.is_symlink() or getattr(path.lstat(), "st_reparse_tag", 0) == _JUNCTION
    return False


def with_room(path: Path, room: int = MAX_PATH) -> Path:
    """`path`, in a form that can grow by `room` characters. It changes only on Windows."""
    if sys.platform != "win32":
        return path
    whole = os.path.abspath(path)  # noqa: PTH100 (it takes out `..`, which that form can't have)
    return path if len(whole) + room < MAX_PATH else Path(unlimited_form(whole))


def real_path(path: Path) -> Path:
    """In one form, for comparing."""
    return with_room(path.expanduser().resolve())


def unlimited_form(path: str) -> str:
    """Of an absolute Windows path: the one to which `MAX_PATH` doesn't apply."""
    if path.startswith(("\\\\?\\", "\\\\.\\")):
        return path
    is_shared = PureWindowsPath(path).drive.startswith("\\")
    return f"\\\\?\\UNC{path[1:]}" if is_shared else f"\\\\?\\{path}"


def refuse_lfs_pointer(path: Path) -> None:
    """Unity projects keep demos and models in Git LFS. A clone without it has only their pointers.

    A file that can't be opened is left for its reader to explain.
    """
    with suppress(OSError), path.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise InputError(f"{path} is only a Git LFS pointer. Fetch it: git lfs pull.")


def refuse_newer_format(path: Path, version: int, newest: int) -> None:
    if version > newest:
        raise InputError(
            f"{path} has format {version}, and this playbridge reads up to {newest}. "
            "Upgrade playbridge."
        )


def safe_name(name: str) -> str:
    """A file name for a name from the game: itself if it is plain, and never a path.

    Whatever some system forbids is percent-encoded, so different names stay different.
    """
    safe = _FORBIDDEN.sub(lambda found: _encode(found[0]), name) or "%"
    if _RESERVED.fullmatch(safe):
        safe = _encode(safe[0]) + safe[1:]
    if len(safe.encode()) > 120:
        safe = f"{safe.encode()[:100].decode(errors='ignore')}%{zlib.crc32(safe.encode()):08X}"
    return safe


def _encode(text: str) -> str:
    return "".join(f"%{byte:02X}" for byte in text.encode(errors="surrogatepass"))
