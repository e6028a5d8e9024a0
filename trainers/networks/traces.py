"""Memory that has nothing to learn, and so needs no backpropagation through time."""

import torch
from torch import Tensor, nn

from trainers.networks.encoders.vector import LIMIT

FADE = 15 / 16  # of a peak, in each decision
FIRST_WEIGHT = 0.5  # of the first peaks. Unity may have shown them from another episode


def peaks_after(peaks: Tensor, encoded: Tensor, fade: float = FADE) -> Tensor:
    """Each peak fades, and any value of greater size replaces it. These few operators are the
    ones that Unity's own models use."""
    faded = fade * peaks
    replaced = (faded * faded < encoded * encoded).float()
    return replaced * encoded + (1 - replaced) * faded


class Traces(nn.Module):
    """Two traces of each value in an encoding. Its *peak* recalls what was seen a while ago, and
    its *change* since the last decision shows how fast things move.

    An agent's memory is one row: its peaks, then its last encoding.
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = 2 * size  # of the memory, and of the traces
        self.change_scale = nn.Buffer(torch.ones(size))  # brings a usual change to a size of 1
        self.fitted_rows = nn.Buffer(torch.zeros(()))  # how many that was measured on

    def forward(self, encoded: Tensor, memory: Tensor | None) -> tuple[Tensor, Tensor]:
        """[S * T, n], sequence after sequence, and [S, 2n] to the encoding with its traces,
        [S * T, 3n], and the memory after each sequence."""
        if memory is None:
            memory = encoded.new_zeros(len(encoded), self.size)
        if len(memory) == len(encoded):
            peaks, changes = self.step(encoded, *memory.chunk(2, dim=1))
            return torch.cat([encoded, peaks, changes], dim=1), torch.cat([peaks, encoded], dim=1)
        outputs = []
        for present in torch.unflatten(encoded, 0, (len(memory), -1)).unbind(dim=1):
            output, memory = self.forward(present, memory)
            outputs.append(output)
        return torch.stack(outputs, dim=1).flatten(0, 1), memory

    def step(self, encoded: Tensor, peaks: Tensor, last: Tensor) -> tuple[Tensor, Tensor]:
        """The peaks and the changes, once `encoded` has been seen."""
        changes = (encoded - last) * self.change_scale
        is_first = ((peaks * peaks).sum(dim=1, keepdim=True) < 1e-12).float()
        weight = 1 - (1 - FIRST_WEIGHT) * is_first
        return weight * peaks_after(peaks, encoded), changes.clamp(-LIMIT, LIMIT)
