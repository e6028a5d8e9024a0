import importlib
import re
import runpy
from pathlib import Path

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto

PROTOS = Path(__file__).parents[2] / "protos"


def test_generated_code_is_up_to_date():
    pytest.importorskip("grpc_tools")
    compile_proto = runpy.run_path(PROTOS / "generate.py")["compile_proto"]
    descriptor, stub = compile_proto(PROTOS / "unity.proto")
    module = importlib.import_module("bridge.wire.unity_pb2")
    cure = "run `python protos/generate.py`"
    assert FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb) == descriptor, cure
    # A stub's wording varies with protoc's version, but the names in it don't.
    names = re.compile(r"class \w+|\w+_FIELD_NUMBER")
    kept = Path(module.__file__).with_suffix(".pyi").read_text(encoding="utf-8")
    assert names.findall(kept) == names.findall(stub), cure
    assert descriptor.package.startswith("playbridge.")  # clear of mlagents_envs' descriptors
