"""Which values to try next, and which keys mattered. The only module that imports Optuna."""

import itertools
import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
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
    with _as_optuna(study, sampler) as theirs:
        drawn = theirs.ask(_distributions(spaces)).params
    return {key: space.rounded(drawn[key]) for key, space in spaces.items()}


def importances(study: Study) -> dict[str, float]:
    """Each key's share in setting the best third of the trials apart, by PED-ANOVA."""
    if sum(bool(it.values) and it.first.score is not None for it in study.trials) < 4:
        return {}
    evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=1 / 3)
    with _as_optuna(study) as theirs:
        found = optuna.importance.get_param_importances(theirs, evaluator=evaluator)
    return {key: float(share) for key, share in found.items()}


def _distributions(spaces: Mapping[str, Space]) -> dict[str, Any]:
    def distribution(space: Space) -> Any:
        if space.choices:
            return CategoricalDistribution(space.choices)
        if space.whole:
            return IntDistribution(int(space.low), int(space.high), space.log)
        return FloatDistribution(space.low, space.high, space.log)

    return {key: distribution(space) for key, space in spaces.items()}


@contextmanager
def _as_optuna(
    study: Study, sampler: optuna.samplers.BaseSampler | None = None
) -> Iterator[optuna.Study]:
    """Made anew each time, so that our file is the only state. A failure counts as the worst."""
    verbosity, distributions = optuna.logging.get_verbosity(), _distributions(study.spaces)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    scores = [trial.first.score for trial in study.trials if trial.first.score is not None]
    worst, running = min(scores, default=0.0) - 1, optuna.trial.TrialState.RUNNING
    try:
        with warnings.catch_warnings(action="ignore"):  # of too few trials, which the page says
            theirs = optuna.create_study(direction="maximize", sampler=sampler)
            for trial in (each for each in study.trials if each.values):
                outcome: dict[str, Any] = {"state": running}
                if trial.first.is_over:
                    outcome = {"value": worst if trial.first.score is None else trial.first.score}
                theirs.add_trial(
                    optuna.create_trial(params=trial.values, distributions=distributions, **outcome)
                )
            yield theirs
    finally:
        optuna.logging.set_verbosity(verbosity)
