"""What `--policy`, and a behavior's `policy` key, can name. Only a checkpoint needs torch."""

import logging
import random
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bridge.errors import InputError
from bridge.files import refuse_lfs_pointer
from bridge.specs import BehaviorSpec, branch_slices
from bridge.steps import Actions, Policy, Steps, ZeroPolicy, best_choices
from bridge.text import format_bytes
from trainers.mlagents.runs import is_stock_checkpoint, latest_model, with_its_name
from trainers.play.heuristic import HeuristicPolicy, Script, compile_file
from trainers.results.folder import RunFolder, is_behavior_folder, latest_checkpoint

logger = logging.getLogger(__name__)

_SIMPLE = "random", "zero"
_FORMS = "A policy is random, zero, FILE.py:NAME, a run's folder, a checkpoint or an .onnx file."
_MAX_MODEL_BYTES = 2**31  # protobuf's limit


class RandomPolicy(Policy):
    """Uniform from -1 to 1, and uniform over the choices that are allowed."""

    def __init__(self, spec: BehaviorSpec, seed: int = 0) -> None:
        self._size, self._branches = spec.continuous_size, branch_slices(spec)
        self._rng = np.random.default_rng(seed)

    def act(self, steps: Steps) -> Actions:
        continuous = 2 * self._rng.random((len(steps), self._size), np.float32) - 1
        scores = steps.action_mask + self._rng.random(steps.action_mask.shape)
        return Actions(continuous, best_choices(scores, self._branches))


def _exists(text: str, results_dir: str = "results") -> bool:
    """Whether `text` names a policy, be it sound or not."""
    try:
        if heuristic := _as_heuristic(text):
            return heuristic[0].is_file()
        return text in _SIMPLE or bool(_find(text, results_dir))
    except (InputError, OSError):
        return False


def check_policy(text: str, results_dir: str = "results") -> None:
    """Raises InputError unless `text` names something that can be read. It runs nobody's code."""
    if heuristic := _as_heuristic(text):
        compile_file(heuristic[0])
    else:
        PolicySource(text, results_dir)


def sort_teachers(teachers: Sequence[str], results_dir: str) -> tuple[list[str], str | None]:
    """The recordings, and the one policy that there may be. It runs nobody's code."""
    recordings, policies = [], []
    for text in teachers:
        if _as_heuristic(text) or _exists(text, results_dir):
            policies.append(text)
        elif Path(text).expanduser().exists():
            recordings.append(text)
        else:
            raise InputError(
                f"There is no teacher at '{text}'. A teacher is a .demo file, a recording, "
                "FILE.py:NAME, a run's folder, a checkpoint or an .onnx file."
            )
    if len(policies) > 1:
        raise InputError(
            f"Only one teacher can play a behavior, and it has {' and '.join(policies)}. Record "
            "the others with `playbridge play --record`, or write --teacher NAME=P."
        )
    return recordings, policies[0] if policies else None


def load_policy(text: str, spec: BehaviorSpec, results_dir: str = "results", **how: Any) -> Policy:
    """See `PolicySource.policy`."""
    return PolicySource(text, results_dir).policy(spec, **how)


class PolicySource:
    """Makes a policy for any behavior. A heuristic's file runs now, once for all of them."""

    def __init__(
        self, text: str, results_dir: str = "results", best: bool = False, trust_code: bool = False
    ) -> None:
        self.text, self._best, self._trust_code = text, best, trust_code
        self._script = self.path = None
        self._files: dict[str, Path] = {}  # by behavior
        if heuristic := _as_heuristic(text):
            self._script = Script(*heuristic)
        elif text not in _SIMPLE:
            self.path = _find(text, results_dir)
            if self.path.is_file():  # a damaged one is refused before anybody has pressed Play
                _open(self.path)

    def policy(self, spec: BehaviorSpec, *, deterministic: bool = False, seed: int = 0) -> Policy:
        if self._script:
            return HeuristicPolicy(self._script, spec)
        if self.path is None:
            return RandomPolicy(spec, seed) if self.text == "random" else ZeroPolicy(spec)
        if self.path.is_dir() and spec.name not in self._files:
            self._files[spec.name] = _policy_file(self.path, spec.name, self._best)
        file = self._files.get(spec.name, self.path)
        saved = _open(file)
        try:
            return _trained(saved, spec, deterministic, seed, self._trust_code)
        except InputError as error:
            raise InputError(f"{file}: {error}") from error


class PolicyMap:
    """Which policy plays which behavior.

    Each of `choices` is `P` for all, `NAME=P` for a behavior, or `NAME?team=1=P` for a team.
    `seed` also goes to the global generators, which a heuristic may use as its file runs.
    """

    def __init__(
        self,
        choices: Sequence[str],
        seed: int = 0,
        deterministic: bool = False,
        results_dir: str = "results",
        best: bool = False,
        trust_code: bool = False,
    ) -> None:
        random.seed(seed)
        np.random.seed(seed)
        options = results_dir, best, trust_code
        self.seed, self.deterministic = seed, deterministic
        self._sources: dict[str | None, PolicySource] = {}
        self._seen: set[str] = set()
        for choice in choices:
            name, text = split_choice(choice, results_dir)
            if name in self._sources:
                raise InputError(f"--policy is given twice for {name or 'all'}. Write NAME=P.")
            same = (source for source in self._sources.values() if source.text == text)
            self._sources[name] = next(same, None) or PolicySource(text, *options)

    def policy(self, spec: BehaviorSpec, team: int) -> Policy:
        key = f"{spec.name}?team={team}"
        self._seen |= {key, spec.name}
        for name in (key, spec.name, None):
            if source := self._sources.get(name):
                seed = zlib.crc32(key.encode(errors="replace"), self.seed)
                return source.policy(spec, deterministic=self.deterministic, seed=seed)
        raise InputError(
            f"The scene has the behavior {spec.name!r} (team {team}), but --policy names "
            f"{', '.join(map(repr, self._sources))}. Add one for it, or --policy random for "
            "all the rest."
        )

    @property
    def paths(self) -> list[Path]:
        """The folders and files of the trained policies."""
        return [source.path for source in self._sources.values() if source.path]

    @property
    def plays_all(self) -> bool:
        return None in self._sources

    def precision(self, behavior: str, team: int) -> int:
        """How closely a choice names that team: 3 itself, 2 by behavior, 1 with all, or 0."""
        names = None, behavior, f"{behavior}?team={team}"
        return max((n for n, name in enumerate(names, 1) if name in self._sources), default=0)

    def warn_of_unused(self) -> None:
        for name in self._sources:
            if name is not None and name not in self._seen:
                logger.warning("--policy names %r, but no such behavior appeared.", name)


def split_choice(choice: str, results_dir: str) -> tuple[str | None, str]:
    """Names and paths can both hold a `=`, so the longest ending that is a policy wins."""
    starts = [0, *(at + 1 for at, char in enumerate(choice) if char == "=")]
    start = next((at for at in starts[:-1] if _exists(choice[at:], results_dir)), starts[-1])
    return (choice[: start - 1] if start else None), choice[start:]


def _as_heuristic(text: str) -> tuple[Path, str] | None:
    file, _, name = text.rpartition(":")  # the last colon: a Windows path has its own
    is_python = file.lower().endswith(".py")
    if text.lower().endswith(".py") or (is_python and not name.isidentifier()):
        raise InputError(f"Name the function too, as in {file if is_python else text}:act.")
    return (Path(file).expanduser(), name) if is_python else None


def _find(text: str, results_dir: str) -> Path:
    if not text:
        raise InputError(f"A policy is missing. {_FORMS}")
    for path in (Path(text).expanduser(), Path(results_dir, text).expanduser()):
        if path.is_file() and path.suffix.lower() in (".onnx", ".pt"):
            return path
        if path.is_dir() and (is_behavior_folder(path) or _behaviors_in(path)):
            return path
    raise InputError(f"There is no policy at '{text}'. {_FORMS}")


def _open(file: Path) -> Any:
    """A model's bytes, or a checkpoint."""
    if file.suffix.lower() != ".pt":
        return read_model(file)
    from trainers.mlagents.checkpoint import open_checkpoint

    return open_checkpoint(file)


def _trained(saved: Any, spec: BehaviorSpec, greedy: bool, seed: int, trust_code: bool) -> Policy:
    from trainers.export.runtime import OnnxPolicy

    if isinstance(saved, bytes):
        return OnnxPolicy(saved, spec, greedy, seed)
    from trainers.policy.actor_policy import ActorPolicy
    from trainers.results.checkpoints import Checkpoint

    if differences := saved.misfits(spec):
        heading = f"It can't play {spec.name!r}. The scene vs the checkpoint:"
        raise InputError("\n".join([heading, *differences]))
    checkpoint = saved if isinstance(saved, Checkpoint) else saved.converted(saved.spec(spec))
    policy = ActorPolicy(checkpoint.actor(trust_code), seed, greedy)
    policy.play_as_exported()
    return policy


def _behaviors_in(run: Path) -> list[str]:
    trained = {folder.name for folder in RunFolder(run).behavior_folders()}
    return sorted(trained | {model.stem for model in run.glob("*.onnx")})


def _policy_file(folder: Path, behavior: str, best: bool) -> Path:
    """In a run's folder, or a behavior's. The model where there is one: it starts sooner than a
    checkpoint, and names no code."""
    home = with_its_name(folder) if is_behavior_folder(folder) else RunFolder(folder).find(behavior)
    if best:
        files = [home / f"{home.name}-best.{suffix}" for suffix in ("onnx", "pt")]
    else:
        model, checkpoint = files = [latest_model(home), latest_checkpoint(home)]
        if is_stock_checkpoint(checkpoint) and (flaw := _stock_model_flaw(model, checkpoint)):
            logger.warning("%s plays in place of the run's model. %s", checkpoint, flaw)
            return checkpoint
    for file in files:
        if file.is_file():
            return file
    if best and home.is_dir():
        raise InputError(f"{home} has no best model. Leave out --best.")
    raise InputError(
        f"The scene has the behavior {behavior!r}, but {folder} has a policy for "
        f"{', '.join(map(repr, _behaviors_in(folder)))}. Name one of its .onnx files instead."
    )


def _stock_model_flaw(model: Path, checkpoint: Path) -> str | None:
    from trainers.mlagents.checkpoint import model_flaw  # which imports torch

    try:
        return model_flaw(model, checkpoint) if model.is_file() and read_model(model) else None
    except InputError as error:
        return str(error)


def read_model(path: Path) -> bytes:
    """The bytes of a file that parses as ONNX."""
    from trainers.export.model_file import parse_model

    refuse_lfs_pointer(path)
    try:
        if (size := path.stat().st_size) >= _MAX_MODEL_BYTES:
            raise InputError(f"It has {format_bytes(size)}, which is more than an ONNX model can.")
        parse_model(model := path.read_bytes())
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return model
