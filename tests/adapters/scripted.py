"""A scene that plays a script of messages, and a way to put any scene behind the adapters."""

import numpy as np

from bridge.adapters import game
from bridge.sim.local import LocalPlayers
from bridge.sim.scene import agent_list
from bridge.specs import BehaviorSpec, SensorSpec

WALK, SWIM = (BehaviorSpec(name, (SensorSpec("place", (1,)),), 1) for name in ("Walk", "Swim"))


def use_scene(monkeypatch, scene):
    monkeypatch.setattr(
        game, "PlayerPool", lambda settings, channels: LocalPlayers([scene], settings.seed)
    )
    return scene


def ask(agent, observation, reward=0.0, spec=WALK):
    return spec, agent, observation, reward, False, False


def end(agent, observation, reward=0.0, interrupted=False):
    return WALK, agent, observation, reward, not interrupted, interrupted


class Script:
    """Sends its messages, and the last one for ever. `got` has each answer, as {id: action}."""

    def __init__(self, *messages):
        self.messages = messages
        self.resets = 0

    def reset(self, engine):
        self.resets += 1
        self.at, self.got = 0, []
        return self.message()

    def step(self, actions, engine):
        asked = [agent for _, _, steps in self.lists for agent in steps.agent_id[~steps.done]]
        given = np.concatenate([each.continuous[:, 0] for each in actions])
        self.got.append(dict(zip(asked, given.tolist(), strict=True)))
        self.at = min(self.at + 1, len(self.messages) - 1)
        return self.message()

    def message(self):
        self.lists = []
        for spec in (WALK, SWIM):
            if entries := [each[1:] for each in self.messages[self.at] if each[0] is spec]:
                agent, place, reward, done, interrupted = zip(*entries, strict=True)
                columns = {"reward": reward, "done": done, "interrupted": interrupted}
                self.lists.append(
                    agent_list(spec, [np.reshape(place, (-1, 1))], agent_id=agent, **columns)
                )
        return self.lists
