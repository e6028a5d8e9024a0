# Generated from protos/columns.proto by protos/generate.py. Don't edit.

from google.protobuf import descriptor_pool as _descriptor_pool
from google.protobuf.internal import builder as _builder

DESCRIPTOR = _descriptor_pool.Default().AddSerializedFile(
    b'\n\x18playbridge/columns.proto\x12\x17playbridge.w'
    b'ire.columns":\n\x07Message\x12/\n\x06output\x18\x02 \x01(\x0b2\x1f'
    b'.playbridge.wire.columns.Output";\n\x06Outpu'
    b't\x121\n\x04step\x18\x01 \x01(\x0b2#.playbridge.wire.column'
    b's.StepOutput"J\n\nStepOutput\x12<\n\x0bagent_info'
    b"s\x18\x02 \x03(\x0b2'.playbridge.wire.columns.AgentI"
    b'nfoEntry"G\n\x0eAgentInfoEntry\x125\n\x05value\x18\x02 \x01('
    b'\x0b2&.playbridge.wire.columns.AgentInfoLis'
    b't"@\n\rAgentInfoList\x12/\n\x05infos\x18\x01 \x01(\x0b2 .play'
    b'bridge.wire.columns.Columns"\xa1\x02\n\x07Columns\x12'
    b'\x14\n\x0cobservations\x18\r \x03(\x0c\x12\x13\n\x06reward\x18\x07 \x01(\x02H\x00\x88'
    b'\x01\x01\x12\x11\n\x04done\x18\x08 \x01(\x08H\x01\x88\x01\x01\x12\x1d\n\x10max_step_reache'
    b'd\x18\t \x01(\x08H\x02\x88\x01\x01\x12\x0f\n\x02id\x18\n \x01(\x05H\x03\x88\x01\x01\x12\x18\n\x0baction_'
    b'mask\x18\x0b \x01(\x0cH\x04\x88\x01\x01\x12\x15\n\x08group_id\x18\x0e \x01(\x05H\x05\x88\x01\x01\x12\x19'
    b'\n\x0cgroup_reward\x18\x0f \x01(\x02H\x06\x88\x01\x01B\t\n\x07_rewardB\x07\n\x05'
    b'_doneB\x13\n\x11_max_step_reachedB\x05\n\x03_idB\x0e\n\x0c_ac'
    b'tion_maskB\x0b\n\t_group_idB\x0f\n\r_group_rewardb'
    b'\x06proto3'
)
_builder.BuildMessageAndEnumDescriptors(DESCRIPTOR, globals())
_builder.BuildTopDescriptorsAndMessages(DESCRIPTOR, __name__, globals())
