"""Which values to try next. The only module that imports Optuna."""

import itertools
import math
from typing import Any

from bridge.errors import importing_extra
from trainers.jobs.sweep.space import Space, Value
from trainers.jobs.sweep.study import Study

with importing_extra("Optuna", "sweep"):
    import optuna
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

_LEAST_OPENING = 5  # trials that are drawn at random


def suggest(study: Study) -> dict[str, Value]:
    """Every combination of choices, if they fit in the sweep. Then, or otherwise, TPE's values."""
    spaces, tried = study.spaces, [trial.values for trial in study.trials if trial.values]
    choices: list[tuple[Value, ...]] = [space.choices for space in spaces.values()]
    if math.prod(map(len, choices)) <= study.total:
        for combination in itertools.product(*choices):
            if (values := dict(zip(spaces, combination, strict=True))) not in tried:
                return values
    opening, seed = max(_LEAST_OPENING, study.total // 3), (study.seed + len(tried)) % 2**32
    sampler = optuna.samplers.TPESampler(n_startup_trials=opening, seed=seed)

    # Optuna's study is made anew each time, so that our file is the only state.
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)  # or it announces each new study
    theirs = optuna.create_study(direction="maximize", sampler=sampler)
    optuna.logging.set_verbosity(verbosity)
    ranges = {key: _distribution(space) for key, space in spaces.items()}
    scores = [trial.first.score for trial in study.trials if trial.first.score is not None]
    failure = min(scores, default=0.0) - 1  # counts as the worst
    for trial in (each for each in study.trials if each.values):
        outcome: dict[str, Any] = {"state": optuna.trial.TrialState.RUNNING}
        if trial.first.is_over:
            outcome = {"value": failure if trial.first.score is None else trial.first.score}
        theirs.add_trial(optuna.create_trial(params=trial.values, distributions=ranges, **outcome))
    drawn = theirs.ask(ranges).params
    return {key: space.rounded(drawn[key]) for key, space in spaces.items()}


def _distribution(space: Space) -> Any:
    if space.choices:
        return CategoricalDistribution(space.choices)
    if space.whole:
        return IntDistribution(int(space.low), int(space.high), space.log)
    return FloatDistribution(space.low, space.high, space.log)
