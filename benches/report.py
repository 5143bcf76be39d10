"""The results, as Markdown tables."""

from collections.abc import Mapping
from statistics import median

from .contenders import WAYBILL
from .processes import Usage
from .scenarios import Scenario

HEADINGS = ["Tool", "Wall", "Range", "CPU", "Peak memory", "Waybill's speed", "Must reach", "Goal"]


def render(scenario: Scenario, turns: Mapping[str, list[Usage]], judges_speed: bool) -> str:
    """Times are medians, and memory is the most that any turn took."""
    walls = {name: [turn.wall_seconds for turn in usages] for name, usages in turns.items()}
    rows = [HEADINGS]
    for name, usages in turns.items():
        peak = max(turn.peak_megabytes for turn in usages)
        memory, comparison = f"{peak:.0f} MB", ["", "", ""]
        if name == WAYBILL:
            limit = scenario.memory_limit_megabytes
            memory += f" (limit {limit}: {_verdict(peak <= limit)})"
        elif WAYBILL in turns:
            ratio = median(walls[name]) / median(walls[WAYBILL])
            targets = [scenario.must_reach.get(name), scenario.goal.get(name)]
            comparison = [f"{ratio:.2f}x"] + [
                f"{target:.3g}x: {_verdict(ratio >= target)}" if target and judges_speed else ""
                for target in targets
            ]
        wall = f"{median(walls[name]):.2f} s"
        spread = f"{min(walls[name]):.2f}-{max(walls[name]):.2f}"
        cpu = f"{median(turn.cpu_seconds for turn in usages):.2f} s"
        rows.append([name, wall, spread, cpu, memory, *comparison])
    return f"{scenario.id} {scenario.name}: {scenario.title}\n\n{_table(rows)}"


def _verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def _table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    ruled = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in ruled)
