"""A take's `findings.json`, and the findings that other ranks leave beside it."""

from collections.abc import Sequence
from dataclasses import asdict

from beholder_hooks.core.data.finding import NON_FINITE, Finding, is_local
from beholder_hooks.core.files.formats import dump_json, parse_json, parsing

PATH = "findings.json"


def dump(findings: Sequence[Finding]) -> bytes:
    return dump_json({"findings": [asdict(finding) for finding in findings]})


def parse(data: bytes, path: str) -> list[Finding]:
    content = parse_json(data, path)
    with parsing(path):
        return [
            Finding(str(f["kind"]), str(f["tensor"]), int(f["first_step"]), int(f["last_step"]), str(f["message"]))
            for f in content["findings"]
        ]


def merged(own: list[Finding], others: list[Finding]) -> list[Finding]:
    """Rank 0's findings, with the origin put right if another rank saw the NaN first."""
    origin = min(others, key=lambda finding: finding.last_step, default=None)
    seen = next((finding for finding in own if finding.kind == NON_FINITE), None)
    if origin is None or seen is None:
        return own + ([origin] if origin else [])
    if origin.last_step < seen.last_step + (not is_local(seen)):
        return [origin if finding is seen else finding for finding in own]
    return own
