"""What a model tells of the behavior that it was made for."""

from onnx import ModelProto

from bridge.specs import BehaviorSpec, SensorSpec
from trainers.export.loader_checks import describe_model
from trainers.export.model_file import nodes_of, parse_model
from trainers.export.suitability import barracuda_inputs


def model_spec(name: str, model: bytes) -> BehaviorSpec:
    """Of version 2, one vector stands for all of them, and one branch for all branches."""
    facts, proto = describe_model(model), parse_model(model)
    goals, package = _goal_inputs(proto), "2.0" if barracuda_inputs(proto) else ""
    sensors = tuple(
        SensorSpec(input_name, tuple(shape), goal=input_name in goals)
        for input_name, shape in zip(
            facts["sensor_names"], facts["observation_shapes"], strict=True
        )
    )
    actions = facts["continuous_size"], tuple(facts["discrete_branches"])
    return BehaviorSpec(name, sensors, *actions, package)


def _goal_inputs(proto: ModelProto) -> set[str]:
    """Those from which a hypernetwork generates its weights: a Gemm's result, reshaped and
    multiplied from the left."""
    makers = {name: node for node in nodes_of(proto) if node.inputs for name in node.outputs}
    sources = {each.name: {each.name} for each in proto.graph.input}
    for name, node in makers.items():
        operands = () if node.operator == "Shape" else node.inputs
        sources[name] = set[str]().union(*(sources.get(each, ()) for each in operands))
    for node in makers.values():
        reshape = makers.get(node.inputs[-1]) if node.operator == "MatMul" else None
        generator = makers.get(reshape.inputs[0]) if reshape else None
        if reshape and generator and (reshape.operator, generator.operator) == ("Reshape", "Gemm"):
            return sources[generator.outputs[0]]
    return set()
