"""Draws reward against steps from the lines that `few_steps.py` printed. Needs matplotlib.

python benchmarks/plot_few_steps.py results.jsonl docs/auto.png
"""

import argparse
import json
import math
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

COLORS = {"--auto": "tab:blue", "tuned PPO": "tab:gray"}
COLUMNS = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path)
    args = parser.parse_args()
    runs = [json.loads(line) for line in args.results.read_text(encoding="utf-8").splitlines()]
    tasks = list(dict.fromkeys(run["task"] for run in runs))

    rows, lines = math.ceil(len(tasks) / COLUMNS), {}
    figure = Figure((2.6 * COLUMNS, 2.4 * rows), layout="constrained")
    for place, task in enumerate(tasks, start=1):
        panel = figure.add_subplot(rows, COLUMNS, place)
        for run in (each for each in runs if each["task"] == task):
            steps, rewards = zip(*run["curve"], strict=True)
            color = COLORS[run["trainer"]]
            (lines[run["trainer"]],) = panel.plot(steps, rewards, ".-", color=color, markersize=4)
        panel.set(title=task, xlim=(0, None))
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        panel.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("steps")
    figure.supylabel("mean reward in training")
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(args.picture, dpi=90)


if __name__ == "__main__":
    main()
