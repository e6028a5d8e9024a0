"""The API types of mlagents-envs. No other module imports that package.

On Python 3.11 and newer pip gives its release 0.28.0, because later ones demand 3.10. Most of that
release fails to import under current protobuf, so we touch `base_env` alone.
"""

from mlagents_envs.base_env import (
    ActionSpec,
    ActionTuple,
    BaseEnv,
    BehaviorMapping,
    BehaviorSpec,
    DecisionStep,
    DecisionSteps,
    DimensionProperty,
    ObservationSpec,
    ObservationType,
    TerminalStep,
    TerminalSteps,
)

__all__ = [
    "ActionSpec",
    "ActionTuple",
    "BaseEnv",
    "BehaviorMapping",
    "BehaviorSpec",
    "DecisionStep",
    "DecisionSteps",
    "DimensionProperty",
    "ObservationSpec",
    "ObservationType",
    "TerminalStep",
    "TerminalSteps",
]
