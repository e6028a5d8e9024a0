"""ML-Agents' protocol: bytes in, arrays out, and no I/O. See docs/contributing/protocol.md."""

METHOD = "/communicator_objects.UnityToExternalProto/Exchange"
API_VERSION = "1.5.0"

MAX_REPLY_BYTES = 4 << 20  # gRPC's default, which Unity's client doesn't lift
MAX_DECODED_BYTES = 512 << 20  # the arrays that one message may unpack to
