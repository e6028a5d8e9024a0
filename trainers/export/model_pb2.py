# Generated from protos/model.proto by protos/generate.py. Don't edit.

from google.protobuf import descriptor_pool as _descriptor_pool
from google.protobuf.internal import builder as _builder

DESCRIPTOR = _descriptor_pool.Default().AddSerializedFile(
    b'\n\x16playbridge/model.proto\x12\x11playbridge.exp'
    b'ort"\x80\x01\n\x05Model\x12\x12\n\nir_version\x18\x01 \x01(\x03\x12\x10\n\x08pro'
    b"ducer\x18\x02 \x01(\t\x12'\n\x05graph\x18\x07 \x01(\x0b2\x18.playbridge."
    b'export.Graph\x12(\n\x06opsets\x18\x08 \x03(\x0b2\x18.playbridg'
    b'e.export.Opset"(\n\x05Opset\x12\x0e\n\x06domain\x18\x01 \x01(\t\x12'
    b'\x0f\n\x07version\x18\x02 \x01(\x03"\xc0\x01\n\x05Graph\x12&\n\x05nodes\x18\x01 \x03('
    b'\x0b2\x17.playbridge.export.Node\x12\x0c\n\x04name\x18\x02 \x01(\t'
    b'\x12.\n\tconstants\x18\x05 \x03(\x0b2\x1b.playbridge.export.'
    b"Constant\x12'\n\x06inputs\x18\x0b \x03(\x0b2\x17.playbridge.ex"
    b'port.Port\x12(\n\x07outputs\x18\x0c \x03(\x0b2\x17.playbridge.'
    b'export.Port"y\n\x04Node\x12\x0e\n\x06inputs\x18\x01 \x03(\t\x12\x0f\n\x07o'
    b'utputs\x18\x02 \x03(\t\x12\x0c\n\x04name\x18\x03 \x01(\t\x12\x10\n\x08operator\x18\x04'
    b' \x01(\t\x120\n\nattributes\x18\x05 \x03(\x0b2\x1c.playbridge.ex'
    b'port.Attribute"\xa0\x01\n\tAttribute\x12\x0c\n\x04name\x18\x01 \x01'
    b'(\t\x12\x0c\n\x04real\x18\x02 \x01(\x02\x12\r\n\x05whole\x18\x03 \x01(\x03\x12\x0e\n\x06whole'
    b's\x18\x08 \x03(\x03\x12/\n\x04kind\x18\x14 \x01(\x0e2!.playbridge.expor'
    b't.Attribute.Kind"\'\n\x04Kind\x12\x08\n\x04REAL\x10\x01\x12\t\n\x05WH'
    b'OLE\x10\x02\x12\n\n\x06WHOLES\x10\x07"b\n\x08Constant\x12\r\n\x05shape\x18\x01'
    b' \x03(\x03\x12+\n\x07element\x18\x02 \x01(\x0e2\x1a.playbridge.expor'
    b't.Element\x12\x0c\n\x04name\x18\x08 \x01(\t\x12\x0c\n\x04data\x18\t \x01(\x0c";\n'
    b'\x04Port\x12\x0c\n\x04name\x18\x01 \x01(\t\x12%\n\x04type\x18\x02 \x01(\x0b2\x17.play'
    b'bridge.export.Type"5\n\x04Type\x12-\n\x06tensor\x18\x01 \x01'
    b'(\x0b2\x1d.playbridge.export.TensorType"b\n\nTen'
    b'sorType\x12+\n\x07element\x18\x01 \x01(\x0e2\x1a.playbridge.ex'
    b"port.Element\x12'\n\x05shape\x18\x02 \x01(\x0b2\x18.playbridge"
    b'.export.Shape".\n\x05Shape\x12%\n\x04axes\x18\x01 \x03(\x0b2\x17.p'
    b'laybridge.export.Axis""\n\x04Axis\x12\x0c\n\x04size\x18\x01 '
    b'\x01(\x03\x12\x0c\n\x04name\x18\x02 \x01(\t*)\n\x07Element\x12\t\n\x05FLOAT\x10\x01\x12'
    b'\t\n\x05INT64\x10\x07\x12\x08\n\x04BOOL\x10\t'
)
_builder.BuildMessageAndEnumDescriptors(DESCRIPTOR, globals())
_builder.BuildTopDescriptorsAndMessages(DESCRIPTOR, __name__, globals())
