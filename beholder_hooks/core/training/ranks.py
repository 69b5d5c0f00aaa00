"""This process's place in a distributed job. It asks only frameworks that are loaded, and never another process."""

import hashlib
import json
import os
import sys
from contextlib import suppress
from dataclasses import dataclass, replace

from beholder_hooks.core.data.finding import Finding

_JOB_VARIABLES = ("TORCHELASTIC_RUN_ID", "MASTER_ADDR", "MASTER_PORT", "SLURM_JOB_ID")


@dataclass(frozen=True)
class Rank:
    number: int = 0
    alone: bool = True
    job: str = ""  # the same on every rank of one job


def find() -> Rank:
    cluster: object = None
    number, size = 0, 1
    with suppress(KeyError, ValueError):
        number, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    with suppress(KeyError, ValueError, TypeError, AttributeError):
        config = json.loads(os.environ["TF_CONFIG"])
        cluster, task = config["cluster"], config["task"]
        kinds = sorted(
            {*cluster, task["type"]}, key=lambda kind: (kind not in ("chief", "master"), kind != "worker", kind)
        )
        before = sum(len(cluster.get(kind, ())) for kind in kinds[: kinds.index(task["type"])])
        number, size = before + int(task.get("index", 0)), sum(map(len, cluster.values()))
    jax = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    if jax is not None and jax.num_processes > 1:
        number, size = jax.process_id, jax.num_processes
    torch = sys.modules.get("torch.distributed")
    if torch is not None and torch.is_available() and torch.is_initialized():
        number, size = torch.get_rank(), torch.get_world_size()
    job = json.dumps([cluster, *map(os.environ.get, _JOB_VARIABLES)], sort_keys=True)
    return Rank(number, size <= 1 and not number, hashlib.sha256(job.encode()).hexdigest()[:12])


def attributed(finding: Finding, rank: int) -> Finding:
    first_sentence, stop, rest = finding.message.partition(". ")
    return replace(finding, message=f"{first_sentence} on rank {rank}{stop}{rest}")
