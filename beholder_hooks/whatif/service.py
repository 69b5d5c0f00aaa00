"""What the What-If page can ask of the server."""

import os
import random
import sys
from itertools import islice
from pathlib import Path
from typing import Any

from werkzeug.exceptions import Forbidden

from beholder_hooks.plugin.fields import Fields, InputError
from beholder_hooks.plugin.runs import is_path, places
from beholder_hooks.whatif import examples, results, serving, tables, text, tfrecords
from beholder_hooks.whatif.bundle import ServingBundle
from beholder_hooks.whatif.custom import CustomFunction

_TABLES = {".csv": tables.from_csv, ".tsv": tables.from_csv, ".txt": tables.from_csv}
_TABLES |= dict.fromkeys((".jsonl", ".ndjson", ".json"), tables.from_json_lines)


class Service:
    def __init__(self, context: Any) -> None:
        flags = context.flags
        given = [path for _, path in places(context.logdir, getattr(flags, "logdir_spec", ""))]
        given.append(getattr(flags, "wit_data_dir", ""))
        self._roots = [Path(os.path.realpath(Path(path).expanduser())) for path in given if path and "://" not in path]
        file = getattr(flags, "custom_predict_fn", "")
        self._custom = CustomFunction(Path(file).expanduser().absolute()) if file else None

    def settings(self) -> dict[str, Any]:
        return {"roots": list(map(str, self._roots)), "custom": self._custom and str(self._custom.path)}

    def examples(self, request: dict[str, Any]) -> dict[str, Any]:
        path, most, ratio = self._file(request), request.get("most", 1000), request.get("ratio", 1)
        if type(most) is not int or most < 1:
            raise InputError(f"the maximum number of examples, {most!r:.60}, is not a whole number above 0")
        if type(ratio) not in (int, float) or not 0 < ratio <= 1:
            raise InputError(f"the sampling ratio, {ratio!r:.60}, is not above 0 and up to 1")
        chance, notices = random.Random(0), list[str]()  # seeded, so that a reload gives the same examples

        def choose(records: Any) -> list[Any]:
            return list(islice((record for record in records if chance.random() < ratio), min(most, sys.maxsize)))

        if read := _TABLES.get(Path(path.name.lower().removesuffix(".gz")).suffix):
            if request.get("sequence"):
                raise InputError(f"{path.name} is a table, which holds no SequenceExamples; untick that box")
            found = read(text.read(path, notices), path.name, choose, notices)
        else:
            found = [
                examples.parse(record, bool(request.get("sequence")), path.name)
                for record in choose(tfrecords.read(path))
            ]
        if not found:
            raise InputError(f"{path.name} holds no examples" + " that the sampling ratio let through" * (ratio < 1))
        return {"examples": found, "notices": notices}

    def labels(self, request: dict[str, Any]) -> dict[str, Any]:
        path, notices = self._file(request), list[str]()
        return {"labels": tables.labels(text.read(path, notices), path.name), "notices": notices}

    def predict(self, request: dict[str, Any]) -> dict[str, Any]:
        fields = Fields(request)
        bundle = ServingBundle.from_dialog(fields.settings("model"))
        protos = [examples.to_proto(each, bundle.use_sequence_examples) for each in fields.list_of("examples", dict)]
        if not protos:
            raise InputError("the list of examples is empty")
        classes = list(fields.list_of("classes", str, []))
        answer = self._custom(protos, bundle) if self._custom else serving.predict(protos, bundle, classes)
        who = "custom_predict_fn" if self._custom else f"model {bundle.model_name!r}"
        return {"results": results.normalize(answer, len(protos), bundle.model_type, who), "classes": classes}

    def _file(self, request: dict[str, Any]) -> Path:
        """A relative path is tried under each root."""
        fields = Fields(request)
        if not is_path(written := fields.text("path").strip().strip('"')):
            raise fields.refusal("path", "a file's name")
        given = os.path.expanduser(written)  # noqa: PTH111 (pathlib raises for an unknown user)
        candidates = [Path(os.path.realpath(root / given)) for root in self._roots]
        allowed = [path for path in candidates if any(map(path.is_relative_to, self._roots))]
        roots = " or ".join(map(str, self._roots)) or "a local --logdir"
        if not allowed:
            raise Forbidden(f"{given} does not lie under {roots}; start TensorBoard with --whatif-data-dir to allow it")
        if found := next((path for path in allowed if path.is_file()), None):
            return found
        raise FileNotFoundError(f"{given} is not a file under {roots}")
