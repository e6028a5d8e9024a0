"""What `--policy`, and a behavior's `policy` key, can name. Only a checkpoint needs torch."""

from __future__ import annotations

from pathlib import Path

from bridge.errors import InputError
from bridge.lfs import refuse_lfs_pointer
from bridge.specs import BehaviorSpec
from bridge.steps import Policy
from trainers.play.heuristic import HeuristicPolicy
from trainers.play.models import behaviors_in, policy_file, read_model
from trainers.play.script import Script, compile_file
from trainers.play.simple import RandomPolicy, ZeroPolicy
from trainers.results.folder import LATEST

_SIMPLE = "random", "zero"
_FORMS = "A policy is random, zero, FILE.py:NAME, a run's folder, a checkpoint or an .onnx file."


def is_there(text: str, results_dir: str = "results") -> bool:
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
    elif text not in _SIMPLE:
        _check_file(_find(text, results_dir))


def load_policy(
    text: str,
    spec: BehaviorSpec,
    *,
    deterministic: bool = False,
    seed: int = 0,
    results_dir: str = "results",
) -> Policy:
    return PolicySource(text, results_dir).policy(spec, deterministic=deterministic, seed=seed)


class PolicySource:
    """Makes a policy for any behavior. A heuristic's file runs now, once for all of them."""

    def __init__(
        self, text: str, results_dir: str = "results", best: bool = False, trust_code: bool = False
    ) -> None:
        self.text, self._best, self._trust_code = text, best, trust_code
        self._script = self._path = None
        if heuristic := _as_heuristic(text):
            self._script = Script(*heuristic)
        elif text not in _SIMPLE:
            self._path = _find(text, results_dir)
            _check_file(self._path)

    def policy(self, spec: BehaviorSpec, *, deterministic: bool = False, seed: int = 0) -> Policy:
        if self._script:
            return HeuristicPolicy(self._script, spec)
        if self._path is None:
            return RandomPolicy(spec, seed) if self.text == "random" else ZeroPolicy(spec)
        file = self._path
        if file.is_dir():
            file = policy_file(file, spec.name, self._best)
        if file.suffix.lower() == ".pt":
            return _from_checkpoint(file, spec, deterministic, seed, self._trust_code)

        from trainers.export.runtime import OnnxPolicy

        model = read_model(file)
        try:
            return OnnxPolicy(model, spec, deterministic, seed)
        except InputError as error:
            raise InputError(f"{file}: {error}") from error


def _as_heuristic(text: str) -> tuple[Path, str] | None:
    file, _, name = text.rpartition(":")  # the last colon: a Windows path has its own
    is_python = file.lower().endswith(".py")
    if text.lower().endswith(".py") or (is_python and not name.isidentifier()):
        raise InputError(f"Name the function too, as in {file if is_python else text}:act.")
    return (Path(file).expanduser(), name) if is_python else None


def _find(text: str, results_dir: str) -> Path:
    for path in (Path(text).expanduser(), Path(results_dir, text).expanduser()) if text else ():
        if path.is_file() and path.suffix.lower() in (".onnx", ".pt"):
            return path
        if path.is_dir() and ((path / LATEST).is_file() or behaviors_in(path)):
            return path
    raise InputError(f"There is no policy at '{text}'. {_FORMS}")


def _check_file(path: Path) -> None:
    """So that a damaged one is refused before anybody has pressed Play."""
    if path.is_file() and path.suffix.lower() == ".pt":
        from trainers.results.checkpoints import Checkpoint

        refuse_lfs_pointer(path)
        Checkpoint.read(path)
    elif path.is_file():
        read_model(path)


def _from_checkpoint(
    file: Path, spec: BehaviorSpec, deterministic: bool, seed: int, trust_code: bool
) -> Policy:
    from trainers.policy.actor_policy import ActorPolicy
    from trainers.results.checkpoints import Checkpoint

    checkpoint = Checkpoint.read(file)
    if differences := spec.differences(checkpoint.spec):
        heading = f"{file} can't play {spec.name!r}. The scene vs the checkpoint:"
        raise InputError("\n".join([heading, *differences]))
    return ActorPolicy(checkpoint.actor(trust_code), seed, deterministic)
