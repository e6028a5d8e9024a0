"""Where a run's networks live, and the random state that goes with that."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor

from bridge import BehaviorSpec, Findings, InputError
from trainers.config import BehaviorSettings
from trainers.networks import Actor


def choose_device(name: str | None) -> torch.device:
    """The one named, or else a GPU that works, or else the CPU."""
    device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    if device.type == "cuda":  # before its first use, or cuBLAS won't repeat its sums
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    try:
        # A GPU that torch has no kernels for can still allocate, so something is computed.
        torch.ones(1, device=device).add(1).item()
    except Exception as error:  # each backend has its own way to say no
        reason = str(error).partition("\n")[0][:200].rstrip(".")
        if name:
            raise InputError(f"--torch-device {device} can't be used here: {reason}.") from error
        Findings().warn(
            "unusable-gpu",
            f"Training on the CPU, since torch lists a GPU but can't use it: {reason}.",
            "To use the GPU, install a build of torch that supports it, from pytorch.org.",
        )
        return torch.device("cpu")
    return device


def device_for(spec: BehaviorSpec, settings: BehaviorSettings, best: torch.device) -> torch.device:
    """A small network stays on the CPU, since starting a GPU's kernel takes longer than running it.
    Group critics may share a device across behaviors, and a user's network has no known size."""
    network = settings.network_settings
    if best.type == "cpu" or settings.trainer.traits.groups or network.custom_network:
        return best
    large = Actor(spec, network, "clipped").is_large(batch_size(settings))
    return best if large else torch.device("cpu")


def batch_size(settings: BehaviorSettings) -> int:
    """A user's learner may have none."""
    return int(dict(settings.hyperparameters).get("batch_size", 1))


@contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    """Left alone, some of CUDA's kernels add in any order, and a seed doesn't repeat a run."""
    if device.type != "cuda" or torch.are_deterministic_algorithms_enabled():
        yield
        return
    # Both public switches take seconds to import the compiler.
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(False)


def random_state(device: torch.device) -> dict[str, Tensor]:
    """By type of device, so that a run can resume on another one."""
    state = {"cpu": torch.get_rng_state()}
    if device.type != "cpu":
        state[device.type] = getattr(torch, device.type).get_rng_state(device)
    return state


def set_random_state(device: torch.device, state: Mapping[str, Tensor]) -> None:
    if "cpu" in state:
        torch.set_rng_state(state["cpu"])
    if device.type != "cpu" and device.type in state:
        getattr(torch, device.type).set_rng_state(state[device.type], device)
