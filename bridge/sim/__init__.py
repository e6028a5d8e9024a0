"""The engine's side of the protocol: any Python simulator as a player. See docs/simulators.md."""

from typing import TYPE_CHECKING

from bridge.lazy import lazy_names

if TYPE_CHECKING:
    from bridge.sim.engine import Engine
    from bridge.sim.local import LocalPlayers
    from bridge.sim.player import run
    from bridge.sim.scene import Answer, Scene, agent_list, with_restarts
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "engine": ["Engine"],
            "local": ["LocalPlayers"],
            "player": ["run"],
            "scene": ["Answer", "Scene", "agent_list", "with_restarts"],
        },
    )

__all__ = ["Answer", "Engine", "LocalPlayers", "Scene", "agent_list", "run", "with_restarts"]
