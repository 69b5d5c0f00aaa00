"""LoRA as peft names it: a frozen weight, and two thin factors whose product is added to it."""

import re
from typing import NamedTuple

_SECOND = re.compile(r"(.+)\.(lora_(?:embedding_)?B)\.([^./]+)(\.weight)?")
_SCALE = "LoRA scale "


class SecondFactor(NamedTuple):
    """The parts of a name such as `fc.lora_B.default.weight`."""

    layer: str
    holder: str
    adapter: str
    ending: str


def second_factor(name: str) -> SecondFactor | None:
    found = _SECOND.fullmatch(name) if ".lora_" in name else None
    return SecondFactor(*found.groups("")) if found else None


def scale_note(scale: float) -> str:
    return f"{_SCALE}{scale:.7g}"
