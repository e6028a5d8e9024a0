"""All that exists only for speed. Without it, everything is plain torch, with the same numbers."""

from trainers.accel.tape import taped as taped
