import math
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect
from tensorboard.compat.proto.event_pb2 import Event

from beholder_hooks import read_tensorboard_histograms, read_tensorboard_scalars
from beholder_hooks.core.files.logdir import open_logdir
from beholder_hooks.events import curves
from beholder_hooks.events.scalars import ScalarLog
from tests.support.event_files import VERSION, framed, scalar, write


def smoothed_one_by_one(values, weight):
    last, count, result = 0.0, 0, []
    for value in values:
        if math.isfinite(value):
            last, count = last * weight + (1 - weight) * value, count + 1
        result.append(last / (1 - weight**count) if math.isfinite(value) else math.nan)
    return result


@pytest.mark.parametrize("weight", [0.01, 0.6, 0.999])
def test_smoothing_is_over_every_value_before_thinning_and_a_gap_stays_a_gap(logdir, weight):
    values = np.random.default_rng(0).lognormal(size=2001).astype(np.float32)
    values[[0, 500, 700, 701]] = np.inf, np.nan, -np.inf, 1e30
    write(logdir, framed(VERSION, *map(scalar, range(2001), values)))
    (chart,) = read_tensorboard_scalars(str(logdir), smoothing=weight, max_points=21)
    raw, smoothed = chart.lines["."], chart.lines[". (smoothed)"]
    assert raw.steps.tolist() == smoothed.steps.tolist() == list(range(0, 2001, 100))
    np.testing.assert_array_equal(raw.values, np.where(np.isfinite(values), values, np.nan)[::100])
    np.testing.assert_allclose(smoothed.values, smoothed_one_by_one(values.tolist(), weight)[::100], rtol=1e-9)


@given(st.lists(st.integers(-5, 10**6), min_size=1, max_size=60), st.booleans(), st.integers(2, 30))
def test_thinning_keeps_both_ends_and_as_many_points_as_allowed(steps, ordered, most):
    steps = np.unique(steps) if ordered else np.array(steps)
    chosen = curves.thin(steps, most)
    assert (chosen[0], chosen[-1], len(chosen)) == (0, len(steps) - 1, min(most, len(steps))) and (
        np.diff(chosen) > 0
    ).all()


def test_thinning_goes_by_step_where_logging_was_uneven():
    steps = np.concatenate([np.arange(1000), np.arange(1000, 100_001, 1000)])
    assert steps[curves.thin(steps, 11)].tolist() == list(range(0, 100_001, 10_000))


def test_tags_and_runs_choose_and_order_and_a_misspelling_gets_near_matches(logdir):
    for run in ("train", "validation"):
        write(logdir / run, framed(VERSION, *(scalar(0, 1, tag) for tag in ("b", "loss", "a"))))
    assert [chart.tag for chart in read_tensorboard_scalars(logdir)] == ["a", "b", "loss"]
    with (
        pytest.warns(UserWarning, match="'los'; did you mean 'loss'"),
        pytest.warns(UserWarning, match="'trian'.*'train'"),
    ):
        charts = read_tensorboard_scalars(logdir, tags=["b", "los", "a"], runs=["validation", "trian"], smoothing=0)
    assert [(chart.tag, list(chart.lines)) for chart in charts] == [("b", ["validation"]), ("a", ["validation"])]


def test_a_linked_run_is_read_and_a_circle_of_links_ends(logdir, tmp_path):
    write(tmp_path / "elsewhere", framed(VERSION, scalar(0, 1)))
    logdir.mkdir()
    for name, target in (("linked", tmp_path / "elsewhere"), ("circle", logdir), ("self", logdir / "self")):
        (logdir / name).symlink_to(target)
    assert list(read_tensorboard_scalars(logdir, smoothing=0)[0].lines) == ["linked"]


@pytest.mark.parametrize(
    "bad", [{"smoothing": 1}, {"smoothing": -0.1}, {"smoothing": math.nan}, {"max_points": 1}], ids=str
)
def test_a_bad_argument_is_named(tmp_path, bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        read_tensorboard_scalars(tmp_path, **bad)


def test_an_empty_directory_has_no_charts_and_a_file_is_no_directory(tmp_path):
    assert read_tensorboard_scalars(tmp_path) == []
    with pytest.raises(FileNotFoundError, match="not a directory"):
        read_tensorboard_scalars(write(tmp_path, b""))


@pytest.mark.filterwarnings("error")
def test_a_file_that_is_being_written_is_followed_through_its_half_records(logdir):
    data, log = framed(VERSION, *(scalar(step, step) for step in range(900))), ScalarLog(open_logdir(logdir))
    for start in range(0, len(data), 9973):
        write(logdir, data[start : start + 9973])
        steps = log.update().line("loss").steps
        assert steps.tolist() == list(range(len(steps)))
    assert len(steps) == 900


def test_a_file_without_a_version_drops_what_a_restart_wrote_over(logdir):
    write(logdir, framed(*(scalar(step, at) for at, step in enumerate([0, 1, 2, 3, 2, 3, 4]))))
    assert read_tensorboard_scalars(logdir)[0].lines["."].values.tolist() == [0, 1, 4, 5, 6]


def test_a_chart_is_one_file_for_keyboard_and_screen_reader_and_its_names_stay_text(logdir, page, tmp_path):
    tag = '</script><img src=x onerror="document.title=1">'
    write(
        logdir / "<b>run", framed(VERSION, *(scalar(step, value, tag) for step, value in enumerate([4, np.nan, 1, 2])))
    )
    (chart,) = read_tensorboard_scalars(logdir)
    assert chart.to_pandas().query("run == '<b>run'").value.tolist()[2:] == [1, 2]
    chart.save_html(tmp_path / "chart.html")
    requests = []
    page.on("request", requests.append)
    page.goto((tmp_path / "chart.html").as_uri())
    expect(page.get_by_role("heading")).to_have_text(tag)
    expect(page.locator("figcaption")).to_contain_text(
        "lowest 1 at step 2, highest 4 at step 0; 4 points shown, 1 of them"
    )
    for keys, said in (
        (["Tab", "ArrowRight", "ArrowRight"], "run, step 1: not finite"),
        (["Home", "ArrowDown"], "smoothed), step 0: 4"),
    ):
        for key in keys:
            page.keyboard.press(key)
        expect(page.locator("[aria-live]")).to_contain_text(said)
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("table").first.get_by_role("cell")).to_have_text(["4", re.compile("not finite"), "1", "2"])
    assert len(requests) == 1 and not page.locator("img, b").count()


def test_a_thinned_chart_still_tells_its_spike_and_nan_and_up_and_down_keep_the_step(logdir, page, tmp_path):
    values = {step: 90 if step == 437 else np.nan if step in (611, 612) else 2 for step in range(1000)}
    write(logdir / "a", framed(VERSION, *(scalar(step, value) for step, value in values.items())))
    write(logdir / "b", framed(VERSION, *(scalar(step, 1) for step in (0, 430, 999))))
    (chart,) = read_tensorboard_scalars(logdir, smoothing=0, max_points=10)
    assert chart.lines["a"].values.tolist() == [2] * 10
    chart.save_html(tmp_path / "chart.html")
    page.goto((tmp_path / "chart.html").as_uri())
    expect(page.locator("figcaption")).to_contain_text(
        "highest 90 at step 437; 1,000 points, 2 of them not finite (first at step 611); 12 are shown."
    )
    for keys, said in (
        (["Tab", *["ArrowRight"] * 5], "a, step 437: 90"),
        (["ArrowDown"], "b, step 430: 1"),
        (["ArrowUp"], "a, step 437: 90"),
    ):
        for key in keys:
            page.keyboard.press(key)
        expect(page.locator("[aria-live]")).to_have_text(said)


def test_a_thinned_chart_of_histograms_still_tells_its_highest_mean(logdir):
    def histogram(step, value):
        one = {"min": value, "max": value, "num": 1, "sum": value, "sum_squares": value**2}
        return Event(step=step, summary={"value": [{"tag": "h", "histo": one | {"bucket_limit": [99], "bucket": [1]}}]})

    write(logdir, framed(VERSION, *(histogram(step, 90 if step == 7 else 2) for step in range(20))))
    (chart,) = read_tensorboard_histograms(logdir, max_points=2)
    assert len(chart.lines["."].buckets) == 2 and "highest 90 at step 7" in chart._repr_html_()
