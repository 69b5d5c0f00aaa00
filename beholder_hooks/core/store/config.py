"""`config.json`: the controls as stored. People also write it by hand."""

import json
from collections.abc import Mapping
from typing import Any

from beholder_hooks.core.data.controls import Controls, parse
from beholder_hooks.core.files.folder import Folder
from beholder_hooks.core.files.formats import FORMAT, MOST_JSON_BYTES, StoreError, parse_json

PATH = "config.json"


def _stored(folder: Folder) -> dict[str, Any]:
    try:
        return parse_json(folder.read(PATH, MOST_JSON_BYTES), PATH)
    except (FileNotFoundError, NotADirectoryError):
        return {}


def load(folder: Folder) -> tuple[Controls, list[str]]:
    """Raises StoreError if the file is not a JSON object."""
    good, problems = parse(_stored(folder))
    return Controls(**good), problems


def save(folder: Folder, changes: Mapping[str, Any]) -> None:
    """Changes some settings and keeps the others. A file that cannot be read is kept as `config.json.bad`."""
    good, problems = parse(changes)
    if problems:
        raise ValueError("; ".join(problems))
    try:
        stored = _stored(folder)
    except StoreError:
        folder.write(f"{PATH}.bad", folder.read(PATH, MOST_JSON_BYTES))
        stored = {}
    kept = {key: value for key, value in stored.items() if key.strip().lower() not in good}
    folder.write(PATH, json.dumps({**kept, **good, "format": FORMAT}, indent=2).encode() + b"\n")
