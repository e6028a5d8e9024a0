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
    theirs = _as_optuna(study, optuna.samplers.TPESampler(n_startup_trials=opening, seed=seed))
    drawn = theirs.ask({key: _distribution(space) for key, space in spaces.items()}).params
    return {key: space.rounded(drawn[key]) for key, space in spaces.items()}


def _distribution(space: Space) -> Any:
    if space.choices:
        return CategoricalDistribution(space.choices)
    if space.whole:
        return IntDistribution(int(space.low), int(space.high), space.log)
    return FloatDistribution(space.low, space.high, space.log)


def _as_optuna(study: Study, sampler: optuna.samplers.BaseSampler) -> optuna.Study:
    """Made anew each time, so that our file is the only state. A failure counts as the worst."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)  # or it announces each new study
    theirs = optuna.create_study(direction="maximize", sampler=sampler)
    optuna.logging.set_verbosity(verbosity)
    spaces = {key: _distribution(space) for key, space in study.spaces.items()}
    scores = [trial.first.score for trial in study.trials if trial.first.score is not None]
    worst = min(scores, default=0.0) - 1
    for trial in (each for each in study.trials if each.values):
        outcome: dict[str, Any] = {"state": optuna.trial.TrialState.RUNNING}
        if trial.first.is_over:
            outcome = {"value": worst if trial.first.score is None else trial.first.score}
        theirs.add_trial(optuna.create_trial(params=trial.values, distributions=spaces, **outcome))
    return theirs
