"""Unity projects keep demos and models in Git LFS. A clone without it has only their pointers."""

from pathlib import Path

from bridge.errors import InputError

_POINTER = b"version https://git-lfs"


def refuse_lfs_pointer(path: Path) -> None:
    """A file that can't be opened is left for its reader to explain."""
    try:
        with path.open("rb") as file:
            head = file.read(len(_POINTER))
    except OSError:
        return
    if head == _POINTER:
        raise InputError(f"{path} is only a Git LFS pointer. Fetch it: git lfs pull.")
