# Generated from protos/columns.proto by protos/generate.py. Don't edit.
# mypy: ignore-errors
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Message(_message.Message):
    __slots__ = ("output",)
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    output: Output
    def __init__(self, output: _Optional[_Union[Output, _Mapping]] = ...) -> None: ...

class Output(_message.Message):
    __slots__ = ("step",)
    STEP_FIELD_NUMBER: _ClassVar[int]
    step: StepOutput
    def __init__(self, step: _Optional[_Union[StepOutput, _Mapping]] = ...) -> None: ...

class StepOutput(_message.Message):
    __slots__ = ("agent_infos",)
    AGENT_INFOS_FIELD_NUMBER: _ClassVar[int]
    agent_infos: _containers.RepeatedCompositeFieldContainer[AgentInfoEntry]
    def __init__(self, agent_infos: _Optional[_Iterable[_Union[AgentInfoEntry, _Mapping]]] = ...) -> None: ...

class AgentInfoEntry(_message.Message):
    __slots__ = ("value",)
    VALUE_FIELD_NUMBER: _ClassVar[int]
    value: AgentInfoList
    def __init__(self, value: _Optional[_Union[AgentInfoList, _Mapping]] = ...) -> None: ...

class AgentInfoList(_message.Message):
    __slots__ = ("infos",)
    INFOS_FIELD_NUMBER: _ClassVar[int]
    infos: Columns
    def __init__(self, infos: _Optional[_Union[Columns, _Mapping]] = ...) -> None: ...

class Columns(_message.Message):
    __slots__ = ("observations", "reward", "done", "max_step_reached", "id", "action_mask", "group_id", "group_reward")
    OBSERVATIONS_FIELD_NUMBER: _ClassVar[int]
    REWARD_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    MAX_STEP_REACHED_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    ACTION_MASK_FIELD_NUMBER: _ClassVar[int]
    GROUP_ID_FIELD_NUMBER: _ClassVar[int]
    GROUP_REWARD_FIELD_NUMBER: _ClassVar[int]
    observations: _containers.RepeatedScalarFieldContainer[bytes]
    reward: float
    done: bool
    max_step_reached: bool
    id: int
    action_mask: bytes
    group_id: int
    group_reward: float
    def __init__(self, observations: _Optional[_Iterable[bytes]] = ..., reward: _Optional[float] = ..., done: _Optional[bool] = ..., max_step_reached: _Optional[bool] = ..., id: _Optional[int] = ..., action_mask: _Optional[bytes] = ..., group_id: _Optional[int] = ..., group_reward: _Optional[float] = ...) -> None: ...
