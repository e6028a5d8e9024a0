"""The engine's side of the protocol: any Python simulator as a player. See docs/simulators.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bridge.sim.engine import Engine
    from bridge.sim.local import LocalPlayers
    from bridge.sim.player import run
    from bridge.sim.scene import Answer, Scene, agent_list, with_restarts

__all__ = ["Answer", "Engine", "LocalPlayers", "Scene", "agent_list", "run", "with_restarts"]
_HOMES = {"Engine": "engine", "LocalPlayers": "local", "run": "player"}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that the command line can ask `catalog` without loading gRPC."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'scene')}"), name)
