"""Whether a run could be checked for one kind of finding."""

from beholder_hooks.core.data.frozen import Frozen


class Check(Frozen):
    kind: str
    obstacle: str = ""  # why it was not; completes "Not checked, because ..."
