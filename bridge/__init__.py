"""The bridge between Python and running games. It needs numpy and grpcio, never torch."""

import lazy_loader

# The names in `__init__.pyi`, each imported at its first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__ = sorted(set(__all__) - {"GymEnv", "GymVectorEnv", "PettingZooEnv"})  # they need an extra
