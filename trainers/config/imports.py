"""Users' own code, named in a config. Reading a config checks the spelling and imports nothing."""

import hashlib
import importlib.util
import sys
import traceback
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

from pydantic import AfterValidator

from bridge.errors import InputError

COPY_CURE = (
    "If your learner is a copy of an earlier release's algorithm, copy this release's file and "
    "repeat your edits."
)


def check_import_path(path: str) -> str:
    source, _, name = path.rpartition(":")  # the last colon: a Windows path has its own
    dotted = [name] if source.endswith(".py") else [source, name]
    if not all(part.isidentifier() for text in dotted for part in text.split(".")):
        raise ValueError("should be `package.module:Name` or `file.py:Name`")
    return path


ImportPath = Annotated[str, AfterValidator(check_import_path)]


def import_object(path: str) -> Any:
    """The object at `package.module:Name` or `file.py:Name`. This runs the module, once."""
    try:
        source, _, name = check_import_path(path).rpartition(":")
    except ValueError as error:
        raise InputError(f"Can't import '{path}': it {error}.") from None
    is_file = source.endswith(".py")
    if is_file and not Path(source).is_file():
        raise InputError(f"Can't import '{path}': there is no file {Path(source).absolute()}.")
    try:
        module = _import_file(Path(source).resolve()) if is_file else import_module(source)
    except Exception as error:
        raise InputError(f"Can't import '{path}': {_describe(error, source)}") from error
    try:
        return attrgetter(name)(module)
    except AttributeError:
        raise InputError(f"Can't import '{path}': {source} has no `{name}`.") from None


def _import_file(file: Path) -> ModuleType:
    # Named by its path, so that a user's `random.py` shadows nothing and two `net.py` differ.
    name = "playbridge_user_" + hashlib.sha256(bytes(file)).hexdigest()[:12]
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec is not None and spec.loader is not None
        if str(file.parent) not in sys.path:
            sys.path.append(str(file.parent))  # it may import the files beside it
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _describe(error: Exception, source: str) -> str:
    if isinstance(error, ModuleNotFoundError) and f"{source}.".startswith(f"{error.name}."):
        return f"no module `{error.name}` is installed. For a file, write `path/to/file.py:Name`."
    place = ""
    if not isinstance(error, SyntaxError):  # which names its own line
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f" ({frame.filename}, line {frame.lineno})"
    is_outdated = isinstance(error, ImportError) and str(error.name).startswith("trainers.")
    return f"{type(error).__name__}: {error}{place}" + (f"\n{COPY_CURE}" if is_outdated else "")
