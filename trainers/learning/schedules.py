"""Settings that change over a run. They depend on the step alone, so they resume with it."""


def scheduled(start: float, schedule: str, step: int, max_steps: int, end: float = 1e-10) -> float:
    """`start` if the schedule is `constant`; if `linear`, on the way to `end` at `max_steps`."""
    if schedule == "constant":
        return start
    return start + (end - start) * min(step / max(max_steps, 1), 1.0)
