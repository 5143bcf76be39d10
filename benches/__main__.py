"""The command line, and the order of turns."""

import argparse
import fcntl
import os
import shutil
import signal
import sys
from contextlib import ExitStack, closing
from importlib.metadata import version
from pathlib import Path

from . import contenders, datasets, report
from .contenders import Contender
from .postgres import Server, running_server
from .processes import BenchError, Usage, progress
from .scenarios import SCENARIOS, Scenario
from .trials import Setting

RUNS_TO_JUDGE = 3


def parse_arguments() -> argparse.Namespace:
    by_name = {key: each for each in SCENARIOS for key in (each.name, each.id)}
    tools = {contenders.WAYBILL, *(peer.name for each in SCENARIOS for peer in each.peers)}
    listing = ", ".join(f"{each.name} ({each.id})" for each in SCENARIOS)
    parser = argparse.ArgumentParser("./x bench", description="Times Waybill beside its peers.")
    add = parser.add_argument
    add("scenarios", nargs="*", metavar="SCENARIO", help=f"{listing}; default: all")
    add("--runs", type=int, default=RUNS_TO_JUDGE, help="turns of each tool (default: %(default)s)")
    add("--only", action="append", choices=sorted(tools), help="run this tool; may be repeated")
    add("--scale", type=float, default=1, help="multiplies the rows (default: %(default)s)")
    add("--serve", action="store_true", help="print the sources' URLs, and serve until Ctrl-C")
    for supplied_by_x in ("--waybill", "--postgres-bin", "--cache"):
        add(supplied_by_x, type=Path, required=True, help=argparse.SUPPRESS)
    arguments = parser.parse_intermixed_args()
    if unknown := [name for name in arguments.scenarios if name not in by_name]:
        parser.error(f"there is no scenario {unknown[0]}; choose from {listing}")
    if arguments.runs < 1 or not 0.001 <= arguments.scale <= 1000:
        parser.error("--runs must be at least 1, and --scale between 0.001 and 1000")
    arguments.scenarios = [by_name[name] for name in arguments.scenarios] or SCENARIOS
    return arguments


def take_turns(
    scenario: Scenario, setting: Setting, tools: list[Contender], runs: int
) -> dict[str, list[Usage]]:
    """The tools alternate, so that a machine that drifts affects them alike."""
    usages: dict[str, list[Usage]] = {}
    shutil.rmtree(setting.folder, ignore_errors=True)
    with ExitStack() as stack:
        trials = [stack.enter_context(closing(scenario.trial(setting, tool))) for tool in tools]
        for run in range(1, runs + 1):
            label = f"{scenario.name}, turn {run} of {runs}"
            for tool, turns in zip(tools, trials, strict=True):
                try:
                    measured = next(turns)
                except (BenchError, OSError) as error:
                    where = f"Its files are in {setting.folder}."
                    raise BenchError(f"{label}, {tool.name}: {error}\n{where}") from error
                for name, usage in measured.items():
                    progress(f"{label}, {name}: {usage.wall_seconds:.2f} s, equal to the source")
                    usages.setdefault(name, []).append(usage)
    shutil.rmtree(setting.folder)
    return usages


def compare(server: Server, arguments: argparse.Namespace) -> None:
    packages = ("dlt", "connectorx", "duckdb", "apitap")
    peers = ", ".join(f"{name} {version(name)}" for name in packages)
    print(f"{os.cpu_count()} cores; PostgreSQL {server.installation.version()}; {peers}")
    print(f"Scale {arguments.scale:g}; turns of each tool: {arguments.runs}", flush=True)
    judges_speed = arguments.scale == 1 and arguments.runs >= RUNS_TO_JUDGE
    if not judges_speed:
        print(f"The speed targets apply only at scale 1, with {RUNS_TO_JUDGE} turns or more.")
    cache = arguments.cache.resolve()
    for scenario in arguments.scenarios:
        tools = [contenders.waybill(arguments.waybill.resolve()), *scenario.peers]
        tools = [
            tool.installed(cache)
            for tool in tools
            if not arguments.only or tool.name in arguments.only
        ]
        if tools:
            setting = Setting(
                server, scenario.dataset, arguments.scale, scenario.warehouse, cache / "turn"
            )
            turns = take_turns(scenario, setting, tools, arguments.runs)
            print(f"\n{report.render(scenario, turns, judges_speed)}\n", flush=True)


def serve(server: Server, arguments: argparse.Namespace) -> None:
    for name, dataset in {each.dataset.name: each.dataset for each in arguments.scenarios}.items():
        print(f"{name}: {datasets.prepare(server, dataset, arguments.scale).url}", flush=True)
    progress("Serving until Ctrl-C")
    signal.pause()


def main() -> None:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    arguments.cache.mkdir(parents=True, exist_ok=True)
    with (arguments.cache / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BenchError(f"another run is using {arguments.cache}. Let it end first.") from None
        with running_server(arguments.postgres_bin, arguments.cache) as server:
            (serve if arguments.serve else compare)(server, arguments)


if __name__ == "__main__":
    try:
        main()
    except BenchError as error:
        sys.exit(f"bench: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
