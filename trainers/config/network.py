"""The shape of a network."""

from typing import Annotated, Any, Literal

from pydantic import Field

from trainers.config.base import Settings
from trainers.config.imports import ImportPath
from trainers.config.numbers import Count, Natural, NonNegative

ImageEncoder = Literal[
    "simple", "nature_cnn", "resnet", "match3", "fully_connected", "grid", "board"
]
Moves = Literal["cells", "cells_by_column", "cells_by_kind", "columns", "rows", "edges", "other"]


class BoardSettings(Settings):
    """Where the observations hold a board, and which of its cells each choice concerns."""

    rows: Count
    columns: Count
    planes: Count = 1  # values for each cell
    planes_last: bool = False  # a vector has them cell by cell, and not plane by plane
    sensor: Natural = 0
    start: Natural = 0  # within a vector
    moves: Moves = "other"
    first_move: Natural = 0  # choices that come before those on the board

    def __str__(self) -> str:
        order = "cell by cell" if self.planes_last else "plane by plane"
        return (
            f"{self.rows} rows and {self.columns} columns (planes: {self.planes}), in sensor "
            f"{self.sensor} from value {self.start}, {order}. Its moves: {self.moves}."
        )

    @property
    def size(self) -> int:
        return self.planes * self.rows * self.columns

    def planes_of(self, values: Any) -> Any:
        """Its sensor's array or tensor [N, ...] as [N, planes, rows, columns]."""
        if values.ndim == 4:
            return values
        cells = values[:, self.start : self.start + self.size]
        if self.planes_last:  # Barracuda transposes rightly at rank 3
            cells = cells.reshape(-1, self.rows * self.columns, self.planes).swapaxes(1, 2)
        return cells.reshape(-1, self.planes, self.rows, self.columns)


class MemorySettings(Settings):
    sequence_length: Count = 64
    memory_size: Annotated[int, Field(ge=2, multiple_of=2)] = 128  # an LSTM's two states together
    traces: bool = False  # in place of the LSTM. It follows from the trainer


class NetworkSettings(Settings):
    normalize: bool = False
    hidden_units: Count = 128
    num_layers: Natural = 2  # at least one is built
    layer_norm: bool = False  # in each hidden layer
    fourier_frequency: NonNegative = 0.0  # of the waves that the hidden layers get beside a value
    entity_encode_type: Literal["attention", "pooling"] = "attention"  # for BufferSensors
    attention_size: Count = 128  # of each entity's embedding; ML-Agents 0.25 took `hidden_units`
    vis_encode_type: ImageEncoder = "simple"
    memory: MemorySettings | None = None
    board: BoardSettings | None = None
    goal_conditioning_type: Literal["hyper", "none"] = "hyper"
    deterministic: bool = False
    export_noise: bool = True  # whether the model's continuous actions keep the noise of exploring
    export_greedy: bool = False  # whether it takes its likeliest choices, and draws none
    custom_network: ImportPath | None = None

    @property
    def lstm(self) -> MemorySettings | None:
        return None if self.memory and self.memory.traces else self.memory
