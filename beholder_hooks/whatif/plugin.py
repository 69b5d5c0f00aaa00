"""The What-If tab as a TensorBoard plugin, and its flags."""

import argparse
from contextlib import suppress
from importlib import import_module
from typing import Any

from tensorboard.plugins import base_plugin

from beholder_hooks.whatif import routes


class WhatIfLoader(base_plugin.TBLoader):
    def define_flags(self, parser: argparse.ArgumentParser) -> None:
        # The old What-If Tool's flags, under its own `dest`s, so that it does not matter which of us defines them.
        group = parser.add_argument_group("What-If")
        for flag, dest, metavar, text in (
            (
                "--whatif-use-unsafe-custom-prediction",
                "custom_predict_fn",
                "FILE",
                "Run predict or custom_predict_fn from this Python file.",
            ),
            (
                "--whatif-data-dir",
                "wit_data_dir",
                "DIR",
                "A directory besides --logdir from which examples may be read.",
            ),
        ):
            with suppress(argparse.ArgumentError):
                group.add_argument(flag, dest=dest, metavar=metavar, default="", help=text)

    def load(self, context: base_plugin.TBContext) -> "WhatIfPlugin":
        return WhatIfPlugin(context)


class WhatIfPlugin(base_plugin.TBPlugin):
    plugin_name = "beholder_whatif"

    def __init__(self, context: base_plugin.TBContext) -> None:
        self._service: Any = None
        if not routes.missing_packages():
            self._service = import_module("beholder_hooks.whatif.service").Service(context)

    def is_active(self) -> bool:
        return True

    def frontend_metadata(self) -> base_plugin.FrontendMetadata:
        return base_plugin.FrontendMetadata(es_module_path="/static/index.js", tab_name="What-If", disable_reload=True)

    def get_plugin_apps(self) -> dict[str, Any]:
        return routes.table(self._service)
