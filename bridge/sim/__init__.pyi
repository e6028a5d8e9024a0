from .engine import Engine as Engine
from .local import LocalPlayers as LocalPlayers
from .player import run as run
from .scene import Answer as Answer
from .scene import Scene as Scene
from .scene import agent_list as agent_list
from .scene import with_restarts as with_restarts
