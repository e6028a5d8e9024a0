"""The bridge between Python and running games. It needs numpy and grpcio, never torch."""
