import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Tests run side by side, with players beside them: more threads would only fight.
for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(name, "1")

# Tests dial from the process that launches players, and gRPC's fork handlers can crash a child.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

if sys.platform == "win32":
    import _winapi
    import ctypes

    if hasattr(ctypes.windll.ntdll, "wine_get_version"):
        vars(_winapi).pop("CopyFile2", None)  # Wine 8 crashes in it, and shutil can do without

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def folder_from(variable):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set")
    return Path(os.environ[variable])


@pytest.fixture(scope="session")
def unity_builds():
    """Players that run Unity's real client, as `<Scene>.x86_64`."""
    if sys.platform == "win32":
        pytest.skip("those players are Linux programs")
    return folder_from("PLAYBRIDGE_UNITY_BUILDS")


@pytest.fixture(scope="session")
def unity_configs():
    """A trainer config for each of those players, as `<Scene>.yaml`."""
    return folder_from("PLAYBRIDGE_UNITY_CONFIGS")


@pytest.fixture(scope="session")
def unity_samples():
    """Unity's own `configs/`, `demos/` and `models/`."""
    return folder_from("PLAYBRIDGE_UNITY_SAMPLES")
