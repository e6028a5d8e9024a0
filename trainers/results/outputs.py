"""Files that a command writes at its end. They are checked at its start, so no work is lost."""

import io
import json
import os
import sys
from pathlib import Path
from typing import Any

from bridge.errors import InputError, explaining
from bridge.files import write_file

FORMAT = 1
JSON_START = '{\n  "playbridge_report":'


class Output:
    """A path, or `-` for the standard output.

    Without `force`, the only file that it replaces is an empty one, or an earlier report: one
    that begins with `start`.
    """

    def __init__(self, text: str, start: str | None = None, force: bool = False) -> None:
        self.path = None if text in ("-", "/dev/stdout") else Path(text).expanduser()
        self._stdout = sys.stdout  # as it is now: the command may redirect it
        if (path := self.path) is None:
            return
        with explaining(f"Can't write {path}"):
            if path.exists() and not path.is_file():
                raise InputError(f"{path} isn't a file. Name one, or - for the standard output.")
            if path.exists() and not force and not _is_replaceable(path, start):
                raise InputError(
                    f"{path} exists. Choose another name, or add --force to replace it."
                )
            path.parent.mkdir(parents=True, exist_ok=True)
        if not os.access(path.parent, os.W_OK):
            raise InputError(f"Can't write in {path.parent.absolute()}. Choose another folder.")

    def write(self, text: str) -> None:
        data = text.encode(errors="backslashreplace")
        if self.path is not None:
            write_file(self.path, data)
        elif isinstance(self._stdout, io.TextIOWrapper):  # UTF-8, whatever a pipe's code page is
            self._stdout.flush()
            self._stdout.buffer.write(data)
        else:
            self._stdout.write(text)

    def write_json(self, data: dict[str, Any]) -> None:
        self.write(to_json(data))


def to_json(data: dict[str, Any]) -> str:
    return json.dumps({"playbridge_report": FORMAT, **data}, indent=2) + "\n"


def _is_replaceable(path: Path, start: str | None) -> bool:
    with path.open("rb") as file:
        head = file.read(200)
    return not head or (start is not None and head.startswith(start.encode()))
