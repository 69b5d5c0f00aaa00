"""A finding is a diagnosis; `findings.json` holds a take's."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from beholder_hooks.core.formats import dump_json, parse_json, reading

PATH = "findings.json"


@dataclass(frozen=True)
class Finding:
    """What went wrong, in which tensor, and between which steps. `message` gives the evidence and what to try."""

    kind: str
    tensor: str
    first_step: int
    last_step: int
    message: str


def dump(findings: Sequence[Finding]) -> bytes:
    return dump_json({"findings": [asdict(finding) for finding in findings]})


def parse(data: bytes, path: str) -> list[Finding]:
    content = parse_json(data, path)
    with reading(path):
        return [
            Finding(str(f["kind"]), str(f["tensor"]), int(f["first_step"]), int(f["last_step"]), str(f["message"]))
            for f in content["findings"]
        ]
