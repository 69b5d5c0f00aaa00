"""The TensorBoard plugin: one route table."""

import json
from typing import Any

from tensorboard.plugins import base_plugin
from werkzeug import Request, Response
from werkzeug.exceptions import NotFound

from beholder_hooks.core.store import config
from beholder_hooks.core.store.take import Take
from beholder_hooks.plugin import distribution, health, recordings, web
from beholder_hooks.plugin.event_logs import EventLogs
from beholder_hooks.plugin.frame_cache import FrameCache
from beholder_hooks.plugin.overview import Overview
from beholder_hooks.plugin.pictures import Pictures
from beholder_hooks.plugin.runs import Runs, take_of
from beholder_hooks.plugin.screen import Screen
from beholder_hooks.plugin.viewers import Viewers


class BeholderPlugin(base_plugin.TBPlugin):
    plugin_name = "beholder"

    def __init__(self, context: base_plugin.TBContext) -> None:
        self._runs = Runs(context.logdir, getattr(context.flags, "logdir_spec", ""))
        self._frames = frames = FrameCache()
        self._pictures = Pictures()
        self._events = EventLogs()
        self._viewers = Viewers()
        self._overview = Overview(self._runs, frames)
        self._screen = Screen(frames, self._pictures)

    def is_active(self) -> bool:
        # Always: TensorBoard may start before the trainer, and an empty tab says which line to add.
        return True

    def frontend_metadata(self) -> base_plugin.FrontendMetadata:
        return base_plugin.FrontendMetadata(es_module_path="/static/index.js", tab_name="Beholder", disable_reload=True)

    def get_plugin_apps(self) -> dict[str, Any]:
        return {
            **web.static_routes("beholder_hooks.plugin"),
            "/state": web.route("GET", self._state),
            "/controls": web.route("POST", self._controls),
            "/lease": web.route("POST", self._lease),
            "/frame": web.route("POST", self._frame),
            "/value": web.route("GET", self._value),
            "/health_pills": web.route("POST", self._health_pills),
            "/health_map": web.route("GET", self._health_map),
            "/histogram": web.route("GET", self._histogram),
            "/scalars": web.route("GET", self._scalars),
            "/recording": web.route("GET", self._recording),
        }

    def _state(self, request: Request) -> Response:
        query = request.args
        look = dict(json.loads(query.get("look", "{}")))
        return web.reply(
            self._overview.describe(query.get("run"), query.get("take"), query.get("step", type=int), look)
        )

    def _controls(self, request: Request) -> Response:
        body = web.body(request)
        config.save(self._runs.store(body["run"]), dict(body["changes"]))
        return web.reply({})

    def _lease(self, request: Request) -> Response:
        body = web.body(request)
        self._viewers.renew(self._runs.store(body["run"]), body["viewer"], body["take"], body["sections"])
        return web.reply({})

    def _frame(self, request: Request) -> Response:
        body = web.body(request)
        return web.reply(self._screen.show(self._runs.store(body["run"]), body))

    def _value(self, request: Request) -> Response:
        query = request.args
        return web.reply(self._pictures.value(query["picture"], int(query["row"]), int(query["column"])))

    def _health_pills(self, request: Request) -> Response:
        names, step = health.parse_query(request.form)
        run = self._runs.folder(request.form.get("run", "."))
        old, ours = self._events.debugger_pills(run, dict.fromkeys(names), step), health.health_pills(run, names, step)
        if old is None and ours is None:
            raise NotFound("this run has no health data")
        return web.reply({**(old or {}), **(ours or {})})

    def _scalars(self, request: Request) -> Response:
        query, take = request.args, self._take(request)
        run = self._runs.folder(query["run"])
        return web.reply(self._events.scalars(run, take, query.get("tag"), float(query.get("smoothing", 0.6))))

    def _health_map(self, request: Request) -> Response:
        return web.reply(health.health_map(self._take(request), request.args["source"]))

    def _histogram(self, request: Request) -> Response:
        name, step = request.args["name"], request.args.get("step", type=int)
        return web.reply(distribution.over_time(self._frames, self._take(request), name, step))

    def _take(self, request: Request) -> Take:
        return take_of(self._runs.store(request.args["run"]), request.args["take"])

    def _recording(self, request: Request) -> Response:
        return recordings.download(request, self._runs.store(request.args["run"]), request.args["name"])
