"""`report` as text, as a page, and in a notebook."""

import base64
import io

import numpy as np
import pytest
import torch
from PIL import Image
from playwright.sync_api import expect
from torch import nn

from beholder_hooks import Beholder, read_run
from beholder_hooks.cli.main import main
from tests.support.watching import takes

pytestmark = pytest.mark.filterwarnings("ignore::beholder_hooks.BeholderWarning")
HOSTILE = "<img src=x onerror=alert(1)>"


def train(logdir, nan_at=None, **options):
    """Of five like layers, `2` is a hundred times too large."""
    torch.manual_seed(0)
    model = nn.Sequential(*(nn.Linear(8, 8) for _ in range(5)))
    model.add_module(HOSTILE, nn.Linear(8, 1))
    model[2].weight.data *= 100
    optimizer = torch.optim.SGD(model.parameters(), 1e-5)
    with Beholder(logdir, model, optimizer=optimizer, **options) as beholder:
        for step in range(12):
            optimizer.zero_grad()
            (loss := model(torch.randn(4, 8) * (np.nan if step == nan_at else 1)).square().mean()).backward()
            optimizer.step()
            beholder.update(loss=loss)
    return model


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    train(root / "sick", nan_at=9)
    train(root / "off", nan_at=9, health="off")
    return root, train(root / "well")


def test_the_text_has_each_layers_figures_and_says_why_one_is_marked(runs, capsys):
    root, model = runs
    assert main(["report", str(root / "well")]) == 0
    lines = capsys.readouterr().out.splitlines()
    row = next(line.split() for line in lines if line.startswith("2 "))
    assert row[:3] == ["2", "yes", f"{model[2].weight.square().mean().sqrt():.3g}!"]
    assert any(line.startswith("! 2: weight rms") and "like layers" in line for line in lines)
    assert "UPDATE RATIO" in lines[1] and lines[-1] == "No findings in 1 run."


def test_an_earlier_step_shows_the_layers_before_a_nan(runs, capsys):
    assert main(["report", str(runs[0] / "sick"), "--step", "8"]) == 1
    table = capsys.readouterr().out.partition("layers at step 8")[2].partition("\n\n")[0]
    assert "WEIGHT RMS" in table and "NaN" not in table


def test_a_run_with_its_checks_off_gets_no_all_clear(runs, capsys):
    assert main(["report", str(runs[0] / "off")]) == 1
    output = capsys.readouterr().out
    assert "Nothing was checked" in output and "No findings" not in output + read_run(runs[0] / "off")._repr_html_()


def test_a_terminal_without_unicode_gets_the_table_without_sparklines(runs, monkeypatch):
    monkeypatch.setattr("sys.stdout", output := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    assert main(["report", str(runs[0] / "well")]) == 0 and b"WEIGHT RMS" in output.buffer.getvalue()


def test_a_damaged_health_file_hides_no_finding(logdir, capsys):
    train(logdir, nan_at=9)
    for path in takes(logdir)[0].glob("health/*"):
        path.write_bytes(b"no")
    assert main(["report", str(logdir)]) == 1
    assert "is damaged" in " ".join(capsys.readouterr().out.split())


def test_the_page_is_one_file_whose_table_sorts_and_whose_names_stay_text(runs, page, tmp_path, capsys):
    path, requests = tmp_path / "new" / "report.html", []
    assert main(["report", str(runs[0]), "--html", str(path), "--json"]) == 1
    assert capsys.readouterr().out.startswith("[")
    page.on("request", lambda request: request.url.startswith("data:") or requests.append(request))
    page.goto(path.as_uri())
    expect(page.locator("h1")).to_have_text(["off Not checked", "sick 1 finding", "well No findings"])
    sick, well = page.locator("article").nth(1), page.locator("article").nth(2)
    expect(sick.locator(".finding")).to_contain_text("test_report.py")
    source = sick.locator(".exhibit").first.locator("img").last.get_attribute("src").partition(",")[2]
    assert (0, 255, 0) in dict(
        map(reversed, Image.open(io.BytesIO(base64.b64decode(source))).convert("RGB").getcolors())
    )
    expect(sick.locator(".curves figure").first).to_contain_text("Not finite at 3 steps, first at step 9.")
    names = well.locator("tbody th")
    expect(names).to_have_text([*"01234", HOSTILE])
    for column, place in (("Weight RMS", 0), ("Weight RMS", 5), ("Layer", 2)):
        well.get_by_role("button", name=column).click()
        expect(names.nth(place)).to_have_text("2")
    assert len(requests) == 1 and not page.locator("img[src=x]").count()


def test_a_run_in_a_notebook_leaves_the_rest_of_the_page_alone(runs, page):
    around = "<h1>Mine</h1><table><tr><td><button>x</button></td></tr></table>"
    look = "[...document.querySelectorAll('html, body > h1, body > table *')].map(e => getComputedStyle(e)).map(s => [s.font, s.color, s.padding, s.background])"  # noqa: E501
    page.set_content(around)
    before = page.evaluate(look)
    page.set_content(around + read_run(runs[0] / "well")._repr_html_())
    expect(page.locator(".beholder-report tbody tr")).to_have_count(6)
    assert page.evaluate(look) == before
