"""Unity's ML-Agents packages, and what the runtime of each does with a model.

1.x          Barracuda 1. It loads only models of version 2
2.0 to 2.2   Barracuda 2
2.3          Barracuda 3
3.0          Sentis
4.0, 4.1     Inference Engine
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bridge.errors import InputError
from bridge.specs import UNKNOWN_PACKAGE
from trainers.export.graph import PRODUCER, Node
from trainers.export.model_file import ModelFile

RANDOM_OPERATORS = "Random", "Multinomial", "Bernoulli"  # how their names begin


class Package(NamedTuple):
    major: int
    minor: int

    @classmethod
    def parse(cls, version: str) -> "Package":
        """Such as `2.3.0-exp.3`. No version stands for the newest."""
        version = "" if version == UNKNOWN_PACKAGE else version
        found = re.fullmatch(r"v?([1-9])(?:\.([0-9]{1,3}|x))?([-+.].*)?", version or "4")
        if not found:
            raise InputError(
                f"'{version}' isn't a version of Unity's com.unity.ml-agents package, such as "
                "2.0.1 or 4.1.0. Unity's Package Manager shows it."
            )
        return cls(int(found[1]), int((found[2] or "0").replace("x", "0")))

    @property
    def is_barracuda(self) -> bool:
        return self.major < 3

    @property
    def model_version(self) -> int:
        return 2 if self.major < 2 else 3


PACKAGES = {
    "1.x": Package(1, 0),
    "2.0 to 2.2": Package(2, 0),
    "2.3": Package(2, 3),
    "3.0": Package(3, 0),
    "4.0": Package(4, 0),
    "4.1": Package(4, 1),
}


def faults(nodes: Sequence[Node], package: Package) -> Iterator[tuple[Node, str]]:
    """The nodes that the package computes wrongly or can't import, and what is special in each."""
    if not package.is_barracuda:
        return
    subtracted = {node.inputs[-1] for node in nodes if node.operator == "Sub" and node.inputs}
    for node in nodes:
        operator, given = node.operator, node.attributes
        window, pads = given.get("kernel_shape", ()), given.get("pads", ())
        unequal_strides = len(set(given.get("strides", ()))) > 1
        oblong = len(set(window)) > 1 or unequal_strides
        if operator == "Conv" and unequal_strides:
            yield node, "with strides that differ"
        if operator in ("AveragePool", "MaxPool") and oblong:
            yield node, "with a window that isn't square"
        if operator == "Conv" and given.get("group", 1) != 1 and (oblong or len(set(pads)) > 1):
            yield node, "in groups, with a kernel or padding that isn't square"
        if operator in ("Sin", "Cos") and package.major < 2:
            yield node, "before package 2.0, which `fourier_frequency` needs too"
        if package >= PACKAGES["2.3"]:
            continue
        if operator == "Erf":
            yield node, "with the error function, Erf"
        if operator == "LogSoftmax" and given.get("axis") == 3:
            yield node, "on four axes"
        centers = operator == "ReduceMean" and not subtracted.isdisjoint(node.outputs)
        if centers and len(given.get("axes", ())) > 1:
            yield node, "over more than one axis"


def suitability(file: ModelFile) -> dict[str, list[str]]:
    """For each group of packages, why the model doesn't suit it: nothing, if it does."""
    return {name: list(_objections(file, package)) for name, package in PACKAGES.items()}


def _objections(file: ModelFile, package: Package) -> Iterator[str]:
    if package.model_version == 2 and file.version != 2:
        yield "only a model of version 2 loads there"
        return
    if package.model_version == 3 and file.version == 2 and file.memory_size != 0:
        yield "a model of version 2 can't have memory there"
    nodes, reordered = file.nodes, file.barracuda_inputs()
    for name in sorted(file.buffer_sensors() - reordered if package.is_barracuda else reordered):
        yield f"the BufferSensor {name} is read in the wrong order there, with no error"
    multiplies = reordered and any(node.operator == "MatMul" for node in nodes)
    if package.is_barracuda and multiplies and file.producer == PRODUCER:
        yield "its BufferSensor is read wrongly there if Inference Device is CPU; export it again"
    if package.major == 3 and (twins := _twins(nodes, list(file.outputs))):
        yield f"Sentis 2.1.0 can't import it, since {twins[0]} and {twins[1]} are the same"
    wrong = {f"{node.operator} fails there {how}": None for node, how in faults(nodes, package)}
    yield from wrong


def _twins(nodes: Sequence[Node], outputs: Sequence[str]) -> tuple[str, str] | None:
    """Two outputs that are one expression of the inputs."""
    first_name: dict[object, str] = {}  # of each expression
    same_as: dict[str, str] = {}
    for operator, inputs, results, attributes, *_ in nodes:
        operands = tuple(same_as.get(name, name) for name in inputs)
        for index, name in enumerate(results):
            expression = operator, operands, repr(sorted(attributes.items())), index
            if operator == "Identity" and operands:
                same_as[name] = operands[0]
            elif operands and not operator.startswith(RANDOM_OPERATORS):
                same_as[name] = first_name.setdefault(expression, name)
    computed, seen = set(first_name.values()), dict[str, str]()
    for name in outputs:
        if same_as.get(name) in computed and seen.setdefault(same_as[name], name) != name:
            return seen[same_as[name]], name
    return None
