"""Where a run's experience comes from."""

from collections.abc import Mapping
from typing import Protocol

from bridge.collector import Harvest
from bridge.experience.intake import Intake
from bridge.players import Sampler
from bridge.specs import BehaviorSpec
from bridge.steps import Policy


class Source(Protocol):
    """A `bridge.collector.Collector`, a cluster of them, or recordings. See `Collector`."""

    def assign(
        self, spec: BehaviorSpec, team: int, policy: Policy, intake: Intake | None
    ) -> None: ...

    def collect(self, demand: Mapping[str, int], timeout: float) -> Harvest: ...

    def reset(self) -> None: ...

    def set_parameters(self, parameters: Mapping[str, float | Sampler]) -> None: ...

    def finish(self) -> Harvest: ...
