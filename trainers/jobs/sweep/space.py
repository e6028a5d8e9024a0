"""What a sweep varies: `--vary KEY=SPACE`, or the usual suspects of the trainer."""

import json
import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from bridge.errors import InputError
from trainers.config import RunConfig
from trainers.config.assignments import read_pairs
from trainers.config.hyperparameters import ONLY_PPO, ONLY_XQC
from trainers.config.load import plain
from trainers.config.numbers import read_number
from trainers.config.trainer_types import AUTO

Value = str | int | float
Load = Callable[[Mapping[str, Value]], RunConfig]  # the config under those values

_FORMS = "A space is a,b,c or LOW..HIGH or log:LOW..HIGH."
_USUAL = {  # for whichever trainer has the hyperparameter
    "learning_rate": "log:5e-5..5e-3",
    "beta": "log:1e-4..3e-2",
    "num_epoch": "2..8",
    "tau": "log:2e-3..5e-2",
    "n_step": "1,3,5",
    "init_entcoef": "log:0.02..1",
    "exploration_noise": "0.05..0.4",
}


@dataclass(frozen=True)
class Space:
    """Either `choices`, as they were typed, or a range."""

    choices: tuple[str, ...] = ()
    low: float = 0.0
    high: float = 0.0
    log: bool = False
    whole: bool = False

    def rounded(self, value: Value) -> Value:
        """To digits that people read, of which a narrow range needs more."""
        if isinstance(value, str):
            return value
        narrow = math.log10(max(abs(value) / (self.high - self.low), 1))
        short = round(value) if self.whole else float(f"{value:.{3 + round(narrow)}g}")
        return min(max(short, self.low), self.high)


def read_spaces(vary: Any, load: Load) -> dict[str, Space]:
    """Raises InputError unless the config takes every choice, and both ends of every range."""
    spaces = {key: _parse(key, text) for key, text in read_pairs(vary, "--vary").items()}
    if isinstance(vary, list | tuple) and len(vary) > len(spaces):
        raise InputError("--vary names a key twice. Give its choices in one, as in KEY=a,b,c.")
    for key, space in spaces.items():
        for value in space.choices or (space.low, space.high):
            if refusal := _refusal({key: value}, spaces, load):
                for varied in spaces:
                    refusal = refusal.replace(f"--set {varied}", f"--vary {varied}")
                raise InputError(refusal)
    for key, space in spaces.items():
        fraction = {key: space.low + min(space.high - space.low, 1) / 2}
        if not space.choices and _refusal(fraction, spaces, load):
            spaces[key] = replace(space, low=int(space.low), high=int(space.high), whole=True)
    return spaces


def usual_spaces(config: RunConfig, fixed: Mapping[str, Any], load: Load) -> dict[str, Space]:
    """Those that every behavior's trainer takes, but for the `fixed` keys."""
    learners = [each for each in config.every_behavior if each.policy is None]
    wanted = {f"hyperparameters.{key}": space for key, space in _USUAL.items()}
    if any(each.trainer_type == AUTO for each in learners):  # these would choose the trainer
        for key in ONLY_PPO | ONLY_XQC:
            wanted.pop(f"hyperparameters.{key}", None)
    if learners and (batch := dict(learners[0].hyperparameters).get("batch_size")):
        wanted["hyperparameters.batch_size"] = f"{max(batch // 2, 1)},{batch},{2 * batch}"
    if all("extrinsic" in each.reward_signals and not each.auto for each in learners):
        wanted["reward_signals.extrinsic.gamma"] = "0.9,0.95,0.99,0.995"
    spaces: dict[str, Space] = {}
    for key, text in wanted.items():
        section, _, name = key.partition(".")
        known = all(name in dict(each.hyperparameters) for each in learners)
        if key not in fixed and (known or section != "hyperparameters"):
            with suppress(InputError):
                spaces |= read_spaces({key: text}, load)
    if not (spaces and learners):
        raise InputError("This config has none of the usual settings. Name one: --vary KEY=SPACE.")
    return spaces


def _parse(key: str, given: Any) -> Space:
    if isinstance(given := plain(given), list | range):
        choices = [each if isinstance(each, str) else json.dumps(each) for each in given]
    else:
        choices = [each.strip() for each in re.split(r",(?![^\[{]*[\]}])", str(given))]
    place = f"--vary {key}={','.join(choices)}"
    if len(choices) > 1:
        if not all(choices) or len(set(choices)) < len(choices):
            raise InputError(f"{place} has an empty or a repeated choice. Write 0.5, not 0,5.")
        return Space(tuple(choices))
    found = re.fullmatch(r"(log:)?([^:]*[^.])\.\.([^.].*)", "".join(choices), re.IGNORECASE)
    if not found:
        raise InputError(f"{place} is no space. {_FORMS} For a single value, use --set.")
    try:
        low, high = read_number(found[2]), read_number(found[3])
    except ValueError as error:
        raise InputError(f"{place}: each end {error}. {_FORMS}") from None
    if low >= high or (found[1] and low <= 0):
        need = "LOW should be below HIGH" if low >= high else "a log range has to start above 0"
        raise InputError(f"{place}: {need}.")
    return Space(low=low, high=high, log=bool(found[1]))


def _refusal(values: Mapping[str, Value], spaces: Mapping[str, Space], load: Load) -> str:
    """Empty if the config takes `values`, with all other keys at one end or at the other."""
    refusals = []
    for end in (0, -1):
        ends = {key: (it.choices or (it.low, it.high))[end] for key, it in spaces.items()}
        try:
            load({**ends, **values})
            return ""
        except InputError as error:
            refusals.append(str(error))
    return refusals[0]
