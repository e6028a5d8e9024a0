"""Moving the entries of saved tensors to the places that they have in a changed network."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Remap(NamedTuple):
    """One axis of a tensor: its old size, and the old place of each entry, or None."""

    size: int
    places: list[int | None]

    @classmethod
    def appended(cls, before: int, now: int) -> "Remap":
        return cls(before, [place if place < before else None for place in range(now)])

    @classmethod
    def joined(cls, sizes: Mapping[Any, int], parts: Sequence[tuple[Any, "Remap"]]) -> "Remap":
        """Of old parts with those `sizes`, now in the order of `parts`, which names each."""
        starts = dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))
        places = [
            starts[key] + place if key in starts and place is not None else None
            for key, part in parts
            for place in part.places
        ]
        return cls(sum(sizes.values()), places)

    def then(self, other: "Remap") -> "Remap":
        return Remap.joined({0: self.size, 1: other.size}, [(0, self), (1, other)])

    def each(self, width: int) -> "Remap":
        """Where an entry is `width` numbers in a row."""
        run = Remap.appended(width, width)
        sizes = dict.fromkeys(range(self.size), width)
        return Remap.joined(sizes, [(place, run) for place in self.places])

    def apply(self, old: Tensor, axis: int, fill: Tensor | float = 0.0) -> Tensor:
        rows = old.movedim(axis, 0)
        padded = torch.cat([rows, torch.zeros(1, *rows.shape[1:], dtype=old.dtype) + fill])
        return padded[[-1 if it is None else it for it in self.places]].movedim(0, axis)


class Part(NamedTuple):
    """The saved tensors of one module, by their names within it."""

    weights: dict[str, Any]
    state: Mapping[str, Any]  # of the learner that they are for
    prefix: str

    def at(self, prefix: str) -> "Part":
        return self._replace(prefix=self.prefix + prefix)

    def get(self, name: str, default: Any = None) -> Any:
        return self.weights.get(self.prefix + name, default)

    def pop(self, prefix: str) -> dict[str, Any]:
        start = self.prefix + prefix
        names = [name for name in self.weights if name.startswith(start)]
        return {name.removeprefix(start): self.weights.pop(name) for name in names}

    def put(self, prefix: str, tensors: Mapping[str, Any]) -> None:
        self.weights.update({self.prefix + prefix + name: it for name, it in tensors.items()})

    def zero(self, *names: str) -> None:
        found = [self.prefix + name for name in names if self.prefix + name in self.state]
        self.weights.update({it: torch.zeros_like(self.state[it], device="cpu") for it in found})

    def lay_out(self, name: str, layout: Remap, axis: int, fill: Tensor | float = 0.0) -> None:
        """Leaves alone a tensor that is missing, or that has another old size."""
        old = self.get(name)
        if old is not None and self.prefix + name in self.state and old.shape[axis] == layout.size:
            self.weights[self.prefix + name] = layout.apply(old, axis, fill)
