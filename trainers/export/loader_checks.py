"""What Unity would say of a model, said without Unity."""

import re
from collections.abc import Iterator

from onnx import TensorProto

from bridge.specs import BehaviorSpec
from trainers.export.model_file import ModelFile

_OPSETS = range(7, 16)
_UNSUPPORTED = re.compile(
    "GRU|RNN|If|Loop|Scan|.*Sequence.*|Optional.*|String.*|RegexFullMatch|.*[Qq]uantize.*|QLinear.*"
    "|.*Integer|Bit.*|.*Loss|AffineGrid|CenterCropPad|Col2Im|DeformConv|Det|EyeLike|GlobalLpPool"
    "|GroupNormalization|ImageDecoder|LpNormalization|LpPool|MaxRoiPool|MaxUnpool"
    "|MeanVarianceNormalization|TfIdfVectorizer|Unique"
)
_INPUTS = r"action_masks|recurrent_in|epsilon|prev_action|sequence_length|obs_(0|[1-9]\d{0,5})"
_OLD_INPUTS = r"|vector_observation|visual_observation_\d+"
_FLOAT_OUTPUTS = re.compile(r"version_number|memory_size|recurrent_out|.*_shape|.*continuous_.*")


def check_model(
    model: bytes, spec: BehaviorSpec | None = None, *, deterministic: bool = False
) -> list[str]:
    """Why Unity would refuse the model or misuse it, a line each. Raises if it isn't ONNX.

    With `spec`, the model must fit that behavior. `deterministic` is Unity's "Deterministic
    Inference" box.
    """
    file = ModelFile(model)
    return [
        *_check_version(file),
        *_check_actions(file, "deterministic_" if deterministic else ""),
        *_check_inputs(file),
        *_check_importer(file),
        *(misfits(file, spec) if spec else ()),
    ]


def misfits(file: ModelFile, spec: BehaviorSpec) -> list[str]:
    """The checks that compare a model with a behavior."""
    return [*_check_sensors(file, spec.as_sent()), *_check_action_sizes(file, spec)]


def sensor_inputs(spec: BehaviorSpec, version: int | None) -> dict[str, list[int]]:
    """The sensors that Unity puts in each input. Version 2 joins the vectors, and numbers the
    images by themselves."""
    inputs: dict[str, list[int]] = {}
    for index, sensor in enumerate(spec.sensors):
        if version != 2 or len(sensor.shape) == 2:
            inputs[f"obs_{index}"] = [index]
        elif sensor.is_image:
            images = sum(each.is_image for each in spec.sensors[:index])
            inputs[f"visual_observation_{images}"] = [index]
        elif sensor.shape[0]:
            inputs.setdefault("vector_observation", []).append(index)
    return inputs


def _check_version(file: ModelFile) -> Iterator[str]:
    version, memory = file.version, file.memory_size
    if version is None:
        yield "The constant output version_number is missing."
    elif version not in (2, 3):
        yield f"The model's version is {version}, and Unity loads only 2 and 3."
    if memory is None or memory < 0:
        yield "The constant output memory_size is missing or negative."
    elif memory:
        if file.inputs.get("recurrent_in", [])[1:] != [1, memory]:
            yield f"The model has memory, but no input recurrent_in of [batch, 1, {memory}]."
        if "recurrent_out" not in file.outputs:
            yield "The model has memory, but no output recurrent_out."


def _check_actions(file: ModelFile, mode: str) -> Iterator[str]:
    outputs = file.outputs
    sizes = {"continuous": [file.continuous_size], "discrete": file.discrete_branches}
    kinds = [k for k in sizes if {f"{k}_actions", f"deterministic_{k}_actions"} & outputs.keys()]
    for kind, size in sizes.items():
        if kind in kinds and min(size, default=0) <= 0:
            yield f"The constant output {kind}_action_output_shape is missing or not above 0."
        if (kind in kinds or (kinds and any(size))) and f"{mode}{kind}_actions" not in outputs:
            yield f"The output {mode}{kind}_actions is missing."
    if any(sizes["discrete"]) and "action_masks" not in file.inputs:
        yield "The model has discrete actions, but no input action_masks."
    if not kinds and "action" not in outputs:
        yield "The model has no action output."
    elif not kinds:
        for name in "action_output_shape", "is_continuous_control":
            if name not in outputs:
                yield f"The old output `action` needs the output {name}."


def _check_inputs(file: ModelFile) -> Iterator[str]:
    known = _INPUTS + _OLD_INPUTS if file.version == 2 else _INPUTS
    batches = [[None], [1]] if file.version == 2 else [[None]]  # Barracuda took either
    for name, shape in file.inputs.items():
        if not re.fullmatch(known, name):
            yield f"Unity has nothing to put in the input {name!r}."
        elif name == "prev_action" and shape[-1:] != [len(file.discrete_branches)]:
            yield "The input prev_action isn't as wide as the number of branches."
        elif name != "sequence_length" and (shape[:1] not in batches or None in shape[1:]):
            yield f"The input {name} must have a dynamic first axis, and no other."


def _check_importer(file: ModelFile) -> Iterator[str]:
    if file.opset not in _OPSETS:
        yield f"The opset is {file.opset}, and ML-Agents' runtimes document 7 to 15."
    for operator in file.operators:
        if "." in operator or _UNSUPPORTED.fullmatch(operator):
            yield f"Unity doesn't support the operator {operator!r}."
    for output in file.proto.graph.output:
        name, dtype = str(output.name), output.type.tensor_type.elem_type
        if _FLOAT_OUTPUTS.fullmatch(name) and file.version != 2 and dtype != TensorProto.FLOAT:
            yield f"The output {name!r} must be float32."
        whole = dtype in (TensorProto.INT32, TensorProto.INT64)
        if name.endswith("discrete_actions") and file.version == 3 and not whole:
            yield f"The output {name!r} must hold integers."


def _check_sensors(file: ModelFile, spec: BehaviorSpec) -> Iterator[str]:
    wanted = sensor_inputs(spec, file.version)
    for name, indices in wanted.items():
        shapes = [spec.sensors[index].shape for index in indices]
        shape = [sum(each[0] for each in shapes), *shapes[0][1:]]
        if name not in file.inputs:
            yield f"The behavior has a sensor of {shape}, but the model has no input {name}."
        elif (taken := file.sensor_shape(name)) != shape:
            yield f"The input {name} takes {taken}, but the sensor is {shape}."
    for name, declared in file.inputs.items():
        is_empty = name == "vector_observation" and declared[1:] == [0]
        if re.fullmatch(r"obs_\d+" + _OLD_INPUTS, name) and name not in wanted and not is_empty:
            yield f"The behavior has no sensor for the input {name}."


def _check_action_sizes(file: ModelFile, spec: BehaviorSpec) -> Iterator[str]:
    if (size := file.continuous_size) != spec.continuous_size:
        yield f"The model has {size} continuous actions, but the behavior {spec.continuous_size}."
    ours, theirs = file.discrete_branches, list(spec.discrete_branches)
    if sum(ours) != sum(theirs) if file.version == 2 else ours != theirs:
        yield f"The model's discrete branches are {ours}, but the behavior's are {theirs}."
