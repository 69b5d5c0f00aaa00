"""Say what went wrong in the runs of a log directory. The exit status is 1 if anything did."""

import argparse
import json
import textwrap
from dataclasses import asdict

from beholder_hooks.cli.terminal import printable
from beholder_hooks.core.files.logdir import open_logdir
from beholder_hooks.core.store.run import require_runs, run_in
from beholder_hooks.core.store.timeline import Timeline


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print a JSON list of findings")


def run(arguments: argparse.Namespace) -> int:
    logdir = open_logdir(arguments.logdir, fenced=True)
    runs = {name: run_in(logdir / name, None, Timeline) for name in require_runs(logdir)}
    found = [(name, finding) for name, run in runs.items() for finding in run.findings()]
    if arguments.json:
        print(json.dumps([{"run": name, **asdict(finding)} for name, finding in found], indent=2))
        return int(bool(found))
    for name, finding in found:
        steps = f"steps {finding.first_step} to {finding.last_step}"
        print(printable(f"{finding.kind} in {finding.tensor} (run {name}, {steps})"))
        print(textwrap.fill(printable(finding.message), 100, initial_indent="  ", subsequent_indent="  "))
    if not found:
        print(f"No findings in {len(runs)} run{'s' * (len(runs) > 1)}.")
    return int(bool(found))
