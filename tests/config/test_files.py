"""Files as people, editors and web pages leave them."""

import codecs
from contextlib import suppress

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from bridge.errors import InputError
from trainers.config import load_config
from trainers.config.document import write_document
from trainers.config.numbers import read_number, read_size

PLAIN = """\
behaviors:
  Café:  # the scene's name
    trainer_type: sac
    max_steps: 500000
    init_path: 'old run.pt'
"""
STEPS = "behaviors:\n  A:\n    max_steps: {}\n"

SAVED = {
    "bom": codecs.BOM_UTF8 + PLAIN.encode(),
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "utf-16": PLAIN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 with no bom": PLAIN.encode("utf-16-be"),
    "utf-32": PLAIN.encode("utf-32"),
    "a comment in windows-1252": "# déjà vu\n".encode("cp1252") + PLAIN.encode(),
    "a comment in shift jis": "# 歩く、走る。\n".encode("shift_jis") + PLAIN.encode(),
    "non-breaking spaces": PLAIN.replace("  ", "\xa0\xa0").replace(": ", ":\xa0"),
    "zero-width spaces": PLAIN.replace("max_", "\u200bmax_"),
    "tabs after the text": PLAIN.replace(": ", ":\t").replace("\n", "\t\n\t\n"),
    "curly quotes": PLAIN.replace("sac", "\u201csac\u201d"),
    "markdown fence": f"```yaml\n{PLAIN}```\n",
    "document markers": f"---\n{PLAIN}---\n",
    "json": '{"behaviors":{"Caf\\u00e9":'
    '{"trainer_type":"sac","max_steps":5e5,"init_path":"old run.pt"}}}',
}


@pytest.mark.parametrize("how", SAVED)
def test_a_file_means_the_same_however_it_was_saved(load, how):
    behavior = load(SAVED[how]).for_behavior("Café")
    assert (behavior.trainer_type, behavior.max_steps) == ("sac", 500_000)
    assert behavior.init_path == "old run.pt"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *[(text, 1_000_000) for text in ("1e6", "1.0e+6", "1,000,000", "1_000_000", "1 000 000")],
        ("'1000'", 1000),
        ("1,500", 1500),
        ("010", 10),
        ("9007199254740993", 2**53 + 1),
    ],
)
def test_counts_are_read_as_typed(load, typed, meant):
    assert load(STEPS.format(typed)).for_behavior("A").max_steps == meant


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        (".nan", "finite"),
        ("-.inf", "finite"),
        ("1e999", "finite"),
        ("2,5", "decimal comma"),
        ("5M", "such as 500000"),
        ("true", "should be a number"),
        ("", "has no value"),
        ("[1]", "is a list"),
        ("-1", "greater than or equal to 0"),
    ],
)
def test_a_doubtful_number_is_refused_with_its_cause(refusal, typed, cause):
    message = refusal(STEPS.format(typed))
    assert message.startswith("run.yaml:3: `max_steps`") and cause in message


@pytest.mark.parametrize(
    ("typed", "cause"), [("1e30", "too large"), ("1.5", "whole number"), ("500.000", "thousands")]
)
def test_what_only_a_file_may_hold_is_refused_as_a_flag(typed, cause):
    with pytest.raises(InputError, match=cause):
        load_config(None, {"max_steps": typed})


def test_a_comma_in_a_fraction_is_never_read_as_thousands():
    for typed in ("0,001", "1,500"):
        with pytest.raises(ValueError):
            read_number(typed)


def test_sizes_are_decimal_or_binary():
    typed = ("512MB", "2GiB", "1.5 gb", "64k", "1e9", "100 B", 7)
    assert list(map(read_size, typed)) == [512e6, 2**31, 1.5e9, 64e3, 1e9, 100, 7]
    for bad in ("MB", "2 GBs", "nanGB", "1e308TB", True):
        with pytest.raises(ValueError, match="512MB"):
            read_size(bad)


def test_names_stay_as_typed(load):
    names = ["010", "1.10", "yes", "No", "null", "1e3", "2024-01-01"]
    text = "behaviors:\n" + "".join(f"  {name}: {{}}\n" for name in names)
    config = load(text + "checkpoint_settings: {run_id: 007}\nenv_settings: {env_args: [1.50, on]}")
    assert list(config.behaviors) == names
    assert config.checkpoint_settings.run_id == "007"
    assert config.env_settings.env_args == ["1.50", "on"]


def test_anchors_and_merge_keys_share_settings(load):
    config = load("""
behaviors:
  A: &a {max_steps: 1, time_horizon: 2}
  B: &b {time_horizon: 3, summary_freq: 4}
  C:
    max_steps: 5
    <<: [*a, *b]
  D: *a
""")
    c = config.for_behavior("C")
    assert (c.max_steps, c.time_horizon, c.summary_freq) == (5, 2, 4)
    assert config.for_behavior("D") == config.for_behavior("A")


@pytest.mark.parametrize("typed", [r"C:\new\a.exe", r"'C:\new\a.exe'", r'"C:\\new\\a.exe"'])
def test_windows_paths_keep_their_backslashes(load, typed):
    assert load(f"env_settings:\n  env_path: {typed}").env_settings.env_path == r"C:\new\a.exe"


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))
BROKEN = {
    "tab": ("behaviors:\n\tA: {}", ":2: YAML doesn't allow a tab"),
    "bad escape": ('debug: no\na: "C:\\Users"', ":2: in double quotes, a backslash"),
    "good escape": ('debug: no\na: "C:\\new"', ":2: in double quotes, a backslash"),
    "no space": (
        "behaviors:\n  A:\n    max_steps:5\n    threaded: no",
        ":4: mapping values are not",
    ),
    "no space, last": ("behaviors:\n  A:\n    max_steps:5", "a space after each colon"),
    "no colon": ("behaviors:\n  A\n    max_steps: 5", ":3: mapping values are not allowed"),
    "indentation": (
        "behaviors:\n  A:\n    max_steps: 5\n   threaded: no",
        ":4: expected <block end>",
    ),
    "open quote": ("a: 'b\nc: d\n", "quoted scalar from line 1"),
    "open bracket": ("a: [1, 2\nb: c\n", "flow sequence from line 1"),
    "conflict": ("debug: no\n<<<<<<< HEAD\na: 1\n", "simple key from line 2"),
    "no anchor": ("a: *b", ":1: found undefined alias"),
    "control": ("a: 1\nb: \x1b", ":2: U+001B isn't plain text"),
    "code": ("a: !!python/object/apply:builtins.print [1]", ":1: the tag !!python/object"),
    "two documents": ("a: 1\n---\nb: 2", ":3: a second document"),
    "list": ("- a", ":1: a config is made of"),
    "empty": ("# nothing yet\n", "is empty"),
    "binary": (b"\x89PNG\r\n\x1a\n\0\0\0", "isn't plain text"),
    "huge": ("#" * 1_000_001, "over 1 MB"),
    "alias bomb": (BOMB, "over 100,000 values"),
    "a long value, aliased": (f"a: &a {'x' * 20_000}\nb: [{'*a,' * 60}]", "over 1 MB"),
    "a long key, aliased": (f"a: &a {{{'x' * 900}: 1}}\nb: [{'*a,' * 1200}]", "over 1 MB"),
    "a name in windows-1252": (PLAIN.encode("cp1252"), ":2: a letter here isn't in UTF-8"),
    "cycle": ("a: &a [*a]", "contains itself"),
    "merge cycle": ("a: &a {<<: *a}", "contains itself"),
    "deep": ("a:\n " + "- " * 5000, "levels deep"),
}


@pytest.mark.parametrize("how", BROKEN)
def test_a_broken_file_gets_its_line_and_cause(refusal, how):
    content, cause = BROKEN[how]
    message = refusal(content)
    assert message.startswith("run.yaml") and cause in message


def test_a_folder_or_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match="as a YAML file"):
        load_config(tmp_path)
    (tmp_path / "run.yaml.txt").touch()
    with pytest.raises(InputError, match=r"no config file.*Did you mean .*run\.yaml\.txt"):
        load_config(tmp_path / "run.yaml")


@settings(max_examples=150)
@given(
    st.lists(st.tuples(st.integers(0, 99), st.text("\t\n :-[]{}&*!?|'\"\\#<,\xa0é1", max_size=3)))
)
def test_a_mangled_file_loads_or_is_refused(tmp_path_factory, edits):
    text = PLAIN
    for at, typed in edits:
        text = text[:at] + typed + text[at + 1 :]
    path = tmp_path_factory.getbasetemp() / "mangled.yaml"
    path.write_bytes(text.encode())
    with suppress(InputError):  # any other exception fails the test
        config = load_config(path)
        assert write_document(config.to_data())


@settings(max_examples=30, phases=[Phase.generate])  # shrinking a whole config takes minutes
@given(st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]), min_size=1))
def test_any_name_survives_being_written_and_read(tmp_path_factory, name):
    names = [name, "<<", "null", "5e5", "a\tb", "\u201cx\u201d", "a,\xa0b", "C:\\new", "\ufffd"]
    config = load_config({"behaviors": {each: {"init_path": each} for each in names}})
    path = tmp_path_factory.getbasetemp() / "written.yaml"
    path.write_bytes(write_document(config.to_data()).encode())
    assert load_config(path) == config
