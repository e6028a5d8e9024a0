"""Critics that give the distribution of the return over fixed bins (Bellemare et al. 2017)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from trainers.config import NetworkSettings

BINS, LIMIT = 51, 5.0  # of the scaled return, from -LIMIT to LIMIT


class BinCritic(nn.Module):
    """Its batch norm has a momentum of 1: in `eval`, it goes by the last batch that it saw."""

    def __init__(self, n_in: int, network: NetworkSettings, shape: tuple[int, ...]) -> None:
        super().__init__()
        width, self.shape, self.layers = network.hidden_units, shape, nn.Sequential()
        for size in [n_in] + [width] * (network.num_layers - 1):
            linear, norm = nn.Linear(size, width, bias=False), nn.BatchNorm1d(width, momentum=1.0)
            self.layers.extend([linear, norm, nn.ReLU(inplace=True)])
        self.head = nn.Linear(width, math.prod(shape))
        self.normalize_weights()
        # It begins by expecting about 0. An even spread would take hundreds of backups to narrow.
        bias = self.head.bias.detach().view(shape).zero_()
        bias[:, 0] = -3 * torch.linspace(-LIMIT, LIMIT, BINS).abs()

    def forward(self, encoded: Tensor, continuous: Tensor) -> Tensor:
        """Logits [B, signals, 1 + choices, BINS]. An action's are the first plus its choices'."""
        features = self.layers(torch.cat([encoded, continuous], dim=1))
        return torch.unflatten(self.head(features), 1, self.shape)

    @torch.no_grad()
    def normalize_weights(self) -> None:
        """Batch norm hides their length, and as that grew, each step would turn them less."""
        for linear in list(self.layers)[::3]:
            weight = linear.get_parameter("weight")
            weight.div_(weight.norm(dim=1, keepdim=True))

    @torch.no_grad()
    def rescale(self, signal: int, ratio: float) -> None:
        """Keeps what it believes while a signal's unit grows by `ratio`, as PopArt does for a mean
        (van Hasselt et al. 2016): each bin takes the logit that the same return had before."""
        spacing = 2 * LIMIT / (BINS - 1)
        bins = (torch.arange(BINS, device=self.head.weight.device) - BINS // 2) * spacing
        was_covered = bins.abs() * ratio <= LIMIT
        source = bins.clamp(bins[was_covered].min(), bins[was_covered].max())
        mixing = (1 - (source[:, None] * ratio - bins).abs() / spacing).clamp(min=0)
        weight = self.head.weight.view(*self.shape, -1)[signal]
        bias = self.head.bias.view(self.shape)[signal]
        weight.copy_(mixing @ weight)
        bias.copy_(bias @ mixing.T)
        # After a leap, most bins are new and must begin as unlikely. After a small rise, the edge
        # that they copy already is, and lowering them would wall in returns that go on growing.
        leap = min(max(ratio - 1, 0) / 10, 1)
        bias[0] -= leap * torch.where(was_covered, 0, 6 + 3 * (bins - source).abs())


def chosen(logits: Tensor, choices: Tensor) -> Tensor:
    """[critics, B, signals, 1 + choices, BINS] to the logits of one action for each row."""
    if not choices.shape[1]:
        return logits.squeeze(3)
    return (logits * F.pad(choices, (1, 0), value=1.0)[:, None, :, None]).sum(dim=3)


def shifted(probabilities: Tensor, bins: Tensor, reward: Tensor, discount: Tensor) -> Tensor:
    """The distribution of reward + discount · Z, as [B, signals, BINS]. Each bin's probability is
    split between the two bins around the place that it moves to."""
    returns = torch.addcmul(reward[..., None], discount[..., None], bins)
    place = (returns.clamp(-LIMIT, LIMIT) + LIMIT) * ((BINS - 1) / (2 * LIMIT))
    below = place.nan_to_num().long().clamp(max=BINS - 2)
    above = probabilities * (place - below)
    result = torch.zeros_like(above).scatter_add_(2, below, probabilities - above)
    return result.scatter_add_(2, below + 1, above)
