"""Drives the What-If page when it is served by this process, which takes no TensorBoard to start."""

import csv
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from playwright.sync_api import expect

from beholder_hooks.whatif import Page, show
from beholder_hooks.whatif.service import Service
from tests.support.browser import Tab


def service_of(root, function=""):
    flags = SimpleNamespace(custom_predict_fn=str(function), wit_data_dir=str(root))
    return Service(SimpleNamespace(logdir="", flags=flags))


class WhatIf(Tab):
    def __init__(self, page, url):
        self.page = self.frame = page
        self.errors = []
        page.on("pageerror", lambda error: self.errors.append(error.stack))
        page.goto(url)

    def press(self, name):
        self.frame.get_by_role("button", name=name, exact=True).click()

    def choose(self, choices):
        for label, choice in choices.items():
            self.label(label).select_option(label=choice)

    def type(self, label, text):
        self.label(label).fill(text)
        self.label(label).blur()

    def open(self, workspace):
        self.frame.get_by_role("tab", name=workspace).click()

    def load(self, fields=None):
        if not self("dialog").is_visible():
            self.press("Set up")
        for label, value in (fields or {}).items():
            self.label(label).fill(value)
        self.press("Load and predict")
        self.loaded()

    def loaded(self):
        expect(self("main > *")).to_be_visible()
        expect(self("dialog")).to_be_hidden()

    def summary(self):
        """The performance table's rows."""
        cells = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
        head, *rows = self(".summary tr").evaluate_all(cells)
        return [dict(zip(head, row, strict=True)) for row in rows]

    def download(self, button):
        with self.page.expect_download() as download:
            self.press(button)
        return Path(download.value.path())

    def downloaded_rows(self, button):
        with self.download(button).open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))


@contextmanager
def shown(page, *arguments, **options):
    with show(*arguments, **options, block=False) as served:
        tab = WhatIf(page, served.url)
        tab.server = served
        tab.loaded()
        yield tab
        assert not tab.errors


@contextmanager
def on_files(page, root, function=""):
    """As in TensorBoard: the dialog is open, and reads files under `root`."""
    with Page(service_of(root, function), 0) as served:
        tab = WhatIf(page, served.url)
        expect(tab("dialog")).to_be_visible()
        yield tab
        assert not tab.errors
