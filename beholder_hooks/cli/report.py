"""Say what went wrong in the runs of a log directory. The exit status is 1 if anything did."""

import argparse
import json
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import asdict

from beholder_hooks.cli.terminal import printable
from beholder_hooks.core.data.finding import Finding
from beholder_hooks.core.data.incident import Link
from beholder_hooks.core.data.wording import counted, step_range
from beholder_hooks.core.files.folder import STORE
from beholder_hooks.core.files.logdir import open_logdir
from beholder_hooks.core.store.paths import take_names
from beholder_hooks.core.store.run import current_runs, require_runs
from beholder_hooks.core.store.timeline import Timeline


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("logdir", metavar="LOGDIR", help="the log directory")
    parser.add_argument("--json", action="store_true", help="print a JSON list of findings")


def run(arguments: argparse.Namespace) -> int:
    logdir = open_logdir(arguments.logdir, fenced=True)
    stores = {name: logdir / name / STORE for name in current_runs(logdir, require_runs(logdir))}
    runs = {name: Timeline(store, take_names(store)[-1]) for name, store in stores.items()}
    for name, timeline in runs.items():
        timeline.status()  # refuses a newer format
        if gap := timeline.past.damaged or timeline.past.deleted:
            print(printable(f"beholder-hooks: in run {name}, {gap}"), file=sys.stderr)
    found = [(name, finding) for name, run in runs.items() for finding in run.findings()]
    # A run that could not be read in full must not pass as healthy.
    status = 1 if found else 2 if any(run.past.damaged for run in runs.values()) else 0
    if arguments.json:
        print(json.dumps([{"run": name, **asdict(finding)} for name, finding in found], indent=2))
        return status
    for name, finding in found:
        steps = step_range(finding.first_step, finding.last_step)
        print(printable(f"{finding.kind} in {finding.tensor} (run {name}, {steps})"))
        print(textwrap.fill(printable(finding.message), 100, initial_indent="  ", subsequent_indent="  "))
        for line in _way(finding):
            print(printable(f"  {line}"))
    if not status:
        print(f"No findings in {counted(len(runs), 'run')}.")
    return status


def _way(finding: Finding) -> Iterator[str]:
    """Where a non-finite value was made, and what it passed. Paths are not wrapped, so that editors can open them."""
    if finding.location:
        yield f"At {finding.location}"
        yield from [f"    {link.code}" for link in finding.chain if link.code and link.location == finding.location][:1]
    if finding.chain:
        yield "From its origin:"
        yield from (f"    {link.value:<8}  {_place(link)}" for link in finding.chain)


def _place(link: Link) -> str:
    place = " in ".join(filter(None, [link.operation, link.module]))
    return place + ", backward" * link.backward + f" ({link.location})" * bool(link.location)
