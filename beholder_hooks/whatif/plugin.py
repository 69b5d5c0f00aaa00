"""The What-If tab's flags and routes. The page holds the examples and their edits; the server keeps nothing."""

import argparse
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from tensorboard.plugins import base_plugin
from werkzeug import Request, Response

from beholder_hooks.plugin import web

_EXTRA = ("grpc", "charset_normalizer")
_MOST_BODY_BYTES = 128_000_000


class WhatIfLoader(base_plugin.TBLoader):
    def define_flags(self, parser: argparse.ArgumentParser) -> None:
        # The old What-If Tool's flags, under its own `dest`s, so that it does not matter which of us defines them.
        group = parser.add_argument_group("What-If")
        for flag, dest, metavar, text in (
            (
                "--whatif-use-unsafe-custom-prediction",
                "custom_predict_fn",
                "FILE",
                "Run custom_predict_fn from this Python file.",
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
        if all(map(find_spec, _EXTRA)):
            self._service = import_module("beholder_hooks.whatif.service").Service(context)

    def is_active(self) -> bool:
        return True

    def frontend_metadata(self) -> base_plugin.FrontendMetadata:
        return base_plugin.FrontendMetadata(es_module_path="/static/index.js", tab_name="What-If", disable_reload=True)

    def get_plugin_apps(self) -> dict[str, Any]:
        routes = {
            **web.static_routes("beholder_hooks.whatif"),
            **web.static_routes("beholder_hooks.plugin", "/shared"),
            **web.token_route(),
            "/settings": web.route("GET", self._settings),
        }
        for name in ("examples", "labels", "predict") if self._service else ():
            routes[f"/{name}"] = web.route("POST", self._answer(getattr(self._service, name)), _MOST_BODY_BYTES)
        return routes

    def _settings(self, request: Request) -> Response:
        return web.reply({"installed": True, **self._service.settings()} if self._service else {"installed": False})

    @staticmethod
    def _answer(method: Any) -> Any:
        return lambda request: web.reply(method(web.body(request)))
