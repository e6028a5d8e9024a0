"""YAML as people save it, read into plain data that remembers its lines.

YAML guesses types from spelling: `010` is eight, `no` is false, and `5e5` is text. Here a scalar
stays text until a setting, which knows its own type, reads it.
"""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import yaml

from bridge.errors import InputError
from trainers.config.numbers import read_number

MAX_BYTES = 1_000_000  # of the file, and of its text with aliases expanded
MAX_VALUES = 100_000  # with aliases expanded
MAX_DEPTH = 32

Keys = tuple[str | int, ...]
Remark = tuple[Keys, str]  # a key, and the words of a warning that follow its name

_UNDECODED = "\ufffd"  # stands for bytes that aren't Unicode, which only a comment may hold
_ODD_SPACE = "\xa0\u2000-\u200a\u202f\u3000"
_BLANK = f"[ \t{_ODD_SPACE}]"
_LAYOUT = re.compile(f"(?<=[-:,]){_BLANK}++|(?<!{_BLANK}){_BLANK}++(?=#|$)")
_INDENT = re.compile(f"^[ {_ODD_SPACE}]+")
_CURLY_QUOTED = re.compile("[\u2018\u2019\u201c-\u201e](.*)[\u2018\u2019\u201c\u201d]")
_PATH_ESCAPE = re.compile(r"\\[0abtnvfreNLP_]")
_TAG = "tag:yaml.org,2002:"
_TAGS = {_TAG + name for name in ("str", "int", "float", "bool", "map", "seq", "python/tuple")}
_BACKSLASH = (
    "in double quotes, a backslash starts an escape such as \\n. "
    "Write a Windows path with single quotes, or with forward slashes."
)


class Unquoted(str):
    """A scalar that had no quotes, and so may stand for a number or a boolean."""


class Document(NamedTuple):
    path: Path
    data: dict[str, Any]
    lines: dict[Keys, int]  # of each key and list item, from 1
    remarks: list[Remark]


def read_document(path: Path) -> Document:
    """Raises InputError, naming the file, the line and the cause."""
    text = _tidy(_read(path))
    try:
        roots = [root for root in yaml.compose_all(text, yaml.BaseLoader) if root.value]
    except yaml.MarkedYAMLError as error:
        raise InputError(f"{path}:{_explain(error)}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise InputError(f"{path}:{line}: U+{error.character:04X} isn't plain text.") from None
    except RecursionError:
        raise InputError(f"{path} is nested more than {MAX_DEPTH} levels deep.") from None
    except (ValueError, OverflowError):  # "C:\U00110000" is past the last character
        raise InputError(f"{path}: {_BACKSLASH}") from None
    if not roots:
        raise InputError(f"{path} is empty. Start it with `behaviors:`, or give no config.")
    builder = DataBuilder(path, text)
    if len(roots) > 1:
        builder.refuse(roots[1], "a second document starts here. Remove the `---` before it.")
    if not isinstance(roots[0], yaml.MappingNode):
        builder.refuse(roots[0], "a config is made of `key: value` lines, such as `behaviors:`.")
    return Document(path, builder.build(roots[0], ()), builder.lines, builder.remarks)


def write_document(data: Mapping[str, Any]) -> str:
    text = yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
    # Reading would tidy these away, or refuse them. They only stand within double quotes.
    unsafe = f"[{_ODD_SPACE}\u200b{_UNDECODED}]"
    return re.sub(unsafe, lambda match: f"\\u{ord(match[0]):04x}", text)


def guess_types(value: Any) -> Any:
    """Numbers and booleans by their spelling, for values that no setting describes."""
    if isinstance(value, Mapping):
        return {key: guess_types(item) for key, item in value.items()}
    if isinstance(value, list):
        return [guess_types(item) for item in value]
    if not isinstance(value, Unquoted):
        return value
    if value.lower() in ("true", "false"):
        return value.lower() == "true"
    try:
        return read_number(value, whole=not re.search("[.eE]", value))
    except ValueError:
        return str(value)


class _Dumper(yaml.SafeDumper):
    # A tab is written \x09, since a \t is refused as part of a Windows path.
    ESCAPE_REPLACEMENTS = {'"': '"', "\\": "\\"}  # type: ignore[misc]  # noqa: RUF012

    def represent_str(self, data: str) -> yaml.ScalarNode:
        style = None
        if not data.isprintable() or _UNDECODED in data:
            style = '"'
        elif not data.isascii() or not isinstance(guess_types(Unquoted(data)), str):
            style = "'"
        return self.represent_scalar(_TAG + "str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except FileNotFoundError:  # Windows hides extensions, so config.yaml.txt looks right
        hint = f" Did you mean {path}.txt?" if Path(f"{path}.txt").is_file() else ""
        raise InputError(f"There is no config file {path.absolute()}.{hint}") from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise InputError(f"Can't read {path} as a YAML file: {reason}.") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is over 1 MB, the limit for a config. Is it the right file?")
    return content.decode(json.detect_encoding(content), errors="replace")


def _tidy(text: str) -> str:
    """Mends what editors and web pages leave in the layout, and keeps the line numbers."""
    text = re.sub("[\ufeff\u200b]", "", text).removesuffix("\x1a")
    lines = re.split(r"\r?\r?\n|\r", text)
    lines = ["" if line.startswith("```") else line for line in lines]  # pasted from Markdown
    for pattern in (_INDENT, _LAYOUT):
        lines = [pattern.sub(lambda match: " " * len(match[0]), line) for line in lines]
    return "\n".join(lines)


def _explain(error: yaml.MarkedYAMLError) -> str:
    """A syntax error's line, the parser's words for it, and the usual causes."""
    line, problem = error.problem_mark.line + 1 if error.problem_mark else 1, error.problem or ""
    if "escape" in problem:
        return f"{line}: {_BACKSLASH}"
    if "\\t" in problem:
        return f"{line}: YAML doesn't allow a tab here. Indent with spaces."
    if error.context_mark:
        problem += f", {error.context} from line {error.context_mark.line + 1}"
    return (
        f"{line}: {problem}. Here and in the line above, check the indentation, that each "
        "key has a colon and a space after it, and that quotes and brackets are closed."
    )


class DataBuilder:
    """Turns nodes into dicts, lists, text and None, within the limits."""

    def __init__(self, path: Path | str, text: str) -> None:
        self.path = path
        self.text = text
        self.lines: dict[Keys, int] = {}
        self.remarks: list[Remark] = []
        self.values = self.characters = 0

    def refuse(self, node: yaml.Node, cause: str) -> NoReturn:
        raise InputError(f"{self.path}:{node.start_mark.line + 1}: {cause}")

    def build(self, node: yaml.Node, keys: Keys, depth: int = 0) -> Any:
        self.values += 1
        if self.values > MAX_VALUES:
            self.refuse(node, f"with its aliases expanded, this is over {MAX_VALUES:,} values.")
        if depth > MAX_DEPTH:
            self.refuse(node, f"this contains itself, or is nested over {MAX_DEPTH} levels deep.")
        if node.tag == _TAG + "null":
            return None
        if node.tag not in _TAGS:
            self.refuse(node, f"the tag {node.tag.replace(_TAG, '!!')} isn't supported.")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, keys, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            for n, item in enumerate(node.value):
                self.lines[*keys, n] = item.start_mark.line + 1
            return [self.build(item, (*keys, n), depth + 1) for n, item in enumerate(node.value)]
        text = self._scalar(node)
        empty = isinstance(text, Unquoted) and text in ("", "~", "null", "Null", "NULL")
        return None if empty else text

    def _scalar(self, node: yaml.Node) -> str:
        if not isinstance(node, yaml.ScalarNode):
            self.refuse(node, "a key should be a name. Is this an unfilled `{{ template }}`?")
        source = self.text[node.start_mark.index : node.end_mark.index]
        self.characters += len(source) or 1
        if self.characters > MAX_BYTES:
            self.refuse(node, "with its aliases expanded, this is over 1 MB, a config's limit.")
        if _UNDECODED in source:
            self.refuse(node, "a letter here isn't in UTF-8. Save the file with that encoding.")
        if node.style == '"' and _PATH_ESCAPE.search(source.replace("\\\\", "")):
            self.refuse(node, _BACKSLASH)
        if node.style:
            return str(node.value)
        curly = _CURLY_QUOTED.fullmatch(node.value)
        return curly[1] if curly else Unquoted(node.value)

    def _mapping(self, node: yaml.MappingNode, keys: Keys, depth: int) -> dict[str, Any]:
        data: dict[str, Any] = {}
        for key, value in node.value:
            if key.value == "<<" and not key.style:
                sources = value.value if isinstance(value, yaml.SequenceNode) else [value]
                for source in reversed(sources):  # the first one wins
                    if not isinstance(source, yaml.MappingNode):
                        self.refuse(key, "`<<` merges a section, as in `<<: *name`.")
                    data |= self.build(source, keys, depth)
        own: dict[str, tuple[int, yaml.Node]] = {}
        for key, value in node.value:
            if (name := str(self._scalar(key))) == "<<" and not key.style:
                continue
            if name in own:
                words = f"is given twice. This one counts, and line {own[name][0]} is ignored"
                self.remarks.append(((*keys, name), f"{words}, as in ML-Agents"))
            own[name] = key.start_mark.line + 1, value
        for name, (line, value) in own.items():
            self.lines[*keys, name] = line
            data[name] = self.build(value, (*keys, name), depth)
        return data
