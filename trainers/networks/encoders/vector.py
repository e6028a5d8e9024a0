"""Vector observations. They need no encoding, but may be normalized."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from bridge.moments import Moments
from bridge.steps import Array, scaled

LIMIT = 5.0  # in standard deviations


class Normalizer(nn.Module):
    """Standardizes one sensor by the mean and variance of all that it has been shown.

    The statistics are float64 arrays on the host: float32 stops moving after some millions of
    rows, and not every device has float64. The network reads float32 copies.
    """

    def __init__(self, size: int, sensor: int) -> None:
        super().__init__()
        self.sensor = sensor
        self.moments = Moments(1, np.zeros(size), np.ones(size))  # a first guess
        self.mean, self.scale = nn.Buffer(torch.zeros(size)), nn.Buffer(torch.ones(size))

    def forward(self, x: Tensor) -> Tensor:
        return ((x - self.mean) * self.scale).clamp(-LIMIT, LIMIT)

    def values(self, rows: Array) -> Array:
        """What it standardizes, [N, size], of a sensor's rows."""
        return scaled(rows)

    def update(self, rows: Array) -> None:
        """Merges a sensor's rows into the statistics."""
        self.moments.add(self.values(rows))
        self._refresh()

    def start_from(self, rows: Array) -> None:
        """Drops the first guess, mean 0 and variance 1, which on a scale far from that outweighs
        the data for good. A value that hasn't varied yet keeps the guess at its variance."""
        if self.moments.count > 1 or not len(rows):
            return
        self.moments = seen = Moments.of(self.values(rows))
        rounding = np.square(1e-5 * seen.mean)  # of float32, with some margin
        seen.squares = np.where(seen.squares > 0, seen.squares, 1) + rounding * seen.count
        self._refresh()

    def widen(self, deviation: Array) -> None:
        """Raises each standard deviation to at least this."""
        self.moments.squares = np.maximum(self.moments.squares, self.moments.count * deviation**2)
        self._refresh()

    def _refresh(self) -> None:
        self.mean.copy_(torch.from_numpy(self.moments.mean.astype(np.float32)))
        self.scale.copy_(torch.from_numpy((self.moments.variance**-0.5).astype(np.float32)))

    def get_extra_state(self) -> Tensor:
        return pack_moments(self.moments)

    def set_extra_state(self, state: Tensor) -> None:
        self.moments = unpack_moments(state)


def pack_moments(moments: Moments) -> Tensor:
    """As a checkpoint has them, in one tensor: the means, the squares, and last the count."""
    return torch.from_numpy(np.concatenate([moments.mean, moments.squares, [moments.count]]))


def unpack_moments(state: Tensor) -> Moments:
    values = state.numpy(force=True).astype(np.float64)
    mean, squares = values[:-1].reshape(2, -1)
    return Moments(int(values[-1]), mean, squares)


def update_normalizers(
    networks: Iterable[nn.Module], observations: Sequence[Array], rows: Array | slice = slice(None)
) -> None:
    """Shows those `rows` of each sensor's [N, ...] to every normalizer in the networks."""
    for network in networks:
        for each in network.modules():
            if isinstance(each, Normalizer):
                each.update(observations[each.sensor][rows])
