"""`python -m bridge.sim SPEC`: the player for `builtin:`, `gym:` and `pettingzoo:` specs."""

import sys
from pathlib import Path

from bridge.sim.load import load_scene
from bridge.sim.player import launch

if __name__ == "__main__":
    sys.path.append(str(Path.cwd()))  # users' own environments; last, so that they hide nothing
    launch(lambda flags: load_scene("".join(sys.argv[1:2]), flags), sys.argv[2:])
