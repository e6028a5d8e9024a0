"""Draws reward against wall time from the lines that `compare.py` printed. Needs matplotlib.

python benchmarks/plot.py results.jsonl results.png
"""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure

COLORS = {"playbridge": "tab:blue", "ML-Agents": "tab:gray"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path)
    args = parser.parse_args()
    runs = [json.loads(line) for line in args.results.read_text(encoding="utf-8").splitlines()]
    workloads = list(dict.fromkeys(run["workload"] for run in runs))

    figure = Figure((2.6 * len(workloads), 2.8), layout="constrained")
    panels = dict(zip(workloads, figure.subplots(1, len(workloads), squeeze=False)[0], strict=True))
    lines = {}
    for run in runs:
        panel, trainer = panels[run["workload"]], run["trainer"]
        for curve in filter(None, run["curves"].values()):
            seconds, _, rewards = zip(*curve, strict=True)
            (lines[trainer],) = panel.plot(seconds, rewards, ".-", color=COLORS[trainer])
    for workload, panel in panels.items():
        panel.set(title=workload, xlabel="seconds from launch", xlim=(0, None))
        panel.spines[["top", "right"]].set_visible(False)
    panels[workloads[0]].set_ylabel("mean reward")
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(args.picture, dpi=90)


if __name__ == "__main__":
    main()
