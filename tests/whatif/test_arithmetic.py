"""The page's pure modules on many inputs, against brute force: ranges, ticks, thresholds and the ground truth."""

import itertools
import re

import numpy as np
import pytest

from beholder_hooks.whatif import Page
from beholder_hooks.whatif.classes import arranged


@pytest.fixture(scope="module")
def run(chromium):
    """Calls a JavaScript function with the modules' exports and the arguments."""
    with Page(None, 0) as served, chromium.new_context() as context:
        page = context.new_page()
        page.goto(served.url)
        names = ["axes", "bins", "classes", "fairness", "metrics", "scales", "truths"]
        modules = f"{names}.map((name) => import(`./static/${{name}}.js`))"
        page.evaluate(f"async () => {{ window.all = Object.assign({{}}, ...(await Promise.all({modules}))); }}")
        yield lambda function, *arguments: page.evaluate(f"(given) => ({function})(window.all, ...given)", arguments)


random = np.random.default_rng(0)
COLUMNS = {
    "years": np.arange(2001, 2020),
    "eleven": np.arange(-5, 6),
    "seconds": 1_700_000_000 + random.integers(50, size=60),
    "nanoseconds": 1.7e18 + 1e9 * random.integers(50, size=60),
    "latitudes": 48.1372 + random.random(60) / 1000,
    "tenths": np.arange(41) / 10,
    "tiny": random.random(60) * 1e-9,
    "scores": 1 / (1 + np.exp(random.normal(size=60) * 15)),
    "infinite": np.array([*random.normal(size=30), np.inf, -np.inf]),
}


@pytest.mark.parametrize("name", COLUMNS)
@pytest.mark.parametrize("count", [4, 8])
def test_a_ranges_name_says_exactly_which_values_are_in_it(run, name, count):
    values = COLUMNS[name].astype(float)
    found = run("({ bins }, values, count) => bins({ values, isNumber: true }, count)", values.tolist(), count)
    assert len(set(found["names"])) == len(found["names"]) >= count * 0.7
    for at, text in enumerate(found["names"]):
        low, open_end, high = re.fullmatch(r"(\S+)(?: to (<?)(\S+))?", text).groups()
        inside = (values >= float(low)) & (values < float(high) if open_end else values <= float(high or low))
        assert list(inside) == [each == at for each in found["of"]], text


def test_a_text_cannot_be_taken_for_another_group(run):
    values = ["(missing)", None, "(other)", "All", "", " a", "a", *map(str, range(9))]
    names = run("({ bins }, values) => bins({ values, isNumber: false }, 4).names", values)
    assert len({"All", *(name.strip() for name in names)}) == len(names) + 1 == 13


@pytest.mark.parametrize("name", [name for name in COLUMNS if name != "infinite"])
def test_ticks_are_round_distinct_and_stand_where_their_values_do(run, name):
    ends = [float(COLUMNS[name].min()), float(COLUMNS[name].max())]
    code = "({ axisOf }, ends) => { const axis = axisOf(ends, 5); return [axis.ticks, ends.map(axis.share)]; }"
    ticks, shares = run(code, ends)
    values = np.array([float(tick["text"]) for tick in ticks])
    assert np.interp(ends, values, [tick["share"] for tick in ticks]) == pytest.approx(shares, abs=1e-5)
    assert values[0] <= ends[0] < ends[1] <= values[-1] and {f"{step:.3e}"[:5] for step in np.diff(values)} <= {
        "1.000",
        "2.000",
        "5.000",
    }


@pytest.mark.parametrize("letters", [4, 12, 20])
def test_shortened_names_stay_distinct(run, letters):
    names = [f"Self-employed, {word}incorporated business" for word in ("", "not ", "not yet ")] + ["Private"]
    short = run("({ shortened }, ...given) => shortened(...given)", names, letters)
    assert len(set(short)) == len(names) and (letters < 20 or max(map(len, short)) <= letters)


def rates(truth, score, threshold, ratio):
    said = score >= threshold
    cost = ratio * (said & ~truth).sum() + (~said & truth).sum()
    return {"cost": cost, "parity": said.mean(), "opportunity": said[truth].mean(), "accuracy": (said == truth).mean()}


@pytest.mark.parametrize("strategy", ["each", "parity", "opportunity", "accuracy"])
@pytest.mark.parametrize("scores", ["spread", "saturated", "tied"])
def test_thresholds_cost_no_more_than_the_best_of_all_combinations(run, strategy, scores):
    random, slices, ratio = np.random.default_rng(1), [], 2
    for size, shift in ((14, -1), (19, 0), (23, 1)):
        logit = random.normal(size=size) + shift
        score = 1 / (1 + np.exp(-logit * (12 if scores == "saturated" else 1)))
        slices.append((logit + random.normal(size=size) > 0, score.round(1) if scores == "tied" else score))
    code = "({ optimise, Ranking }, slices, ...rest) => optimise(slices.map((each) => new Ranking(...each)), ...rest)"
    chosen = run(code, [[truth.astype(int).tolist(), score.tolist()] for truth, score in slices], strategy, ratio)
    sizes = [truth.sum() if strategy == "opportunity" else len(truth) for truth, _ in slices]

    def judged(picks):
        """How far the slices are from a common target beyond their reach, and the cost."""
        ends = [(pick.get(strategy, 0), max(0.01, 0.5 / size)) for pick, size in zip(picks, sizes, strict=True)]
        gap = max(rate - reach for rate, reach in ends) - min(rate + reach for rate, reach in ends)
        return round(max(gap, 0), 9), sum(pick["cost"] for pick in picks)

    options = [[rates(truth, score, each, ratio) for each in [*set(score), 2]] for truth, score in slices]
    ours = [rates(*each, threshold, ratio) for each, threshold in zip(slices, chosen, strict=True)]
    assert judged(ours) == min(map(judged, itertools.product(*options)))


@pytest.mark.parametrize(
    ("values", "classes", "expected", "note"),
    [
        ([0, 1, 2], 3, [0, 1, 2], None),
        ([0, 2], 3, [0, 2], None),
        ([1, 2], 3, [0, 1], "counted from 1"),
        ([1, 2], 3, [1, 2], "counted from 0"),
        ([2, 3], 3, [1, 2], "counted from 1"),
        ([1, 3], 3, [0, 2], "counted from 1"),
        ([4, 5, 7], 6, [1, 2, 4], "counted from 3"),
        ([1, 2], 2, [0, 1], "1 is class 0, 2 is class 1"),
        ([-1, 1], 2, [0, 1], "sorted order"),
        ([-1, -1, -1, 0, 1], 2, [None, None, None, 0, 1], r"3 examples .* \(-1\)"),
        (["0", "1", "0", "1", "0", "n.a."], 2, [0, 1, 0, 1, 0, None], '"n.a."'),
        (["no", "yes", "yes", "Yes"], 2, [0, 1, 1, 1], '"yes" and "Yes"'),
        (["no", "no", "yes", "yes", "yes", "maybe", None], 2, [0, 0, 1, 1, 1, None, None], '"maybe".* without'),
        (["cat", "dog"], 3, [None, None], '"cat", "dog"'),
        (["dog", "Cat"], ["dog", "bird", "cat"], [0, 2], None),
        (["a", "A"], ["A", "a"], [1, 0], None),
        ([2, 1], ["1", "2"], [1, 0], None),
        ([0, 1], ["1", "2"], [0, 1], "0 is class 1, 1 is class 2"),
        ([0, 1], ["approved", "denied"], [0, 1], "0 is approved, 1 is denied"),
    ],
    ids=str,
)
def test_a_ground_truth_is_matched_to_the_classes_and_every_guess_is_told(run, values, classes, expected, note):
    count, served = (classes, []) if isinstance(classes, int) else (len(classes), classes)
    code = """({ classesOf, Classes }, values, count, served, predicted) =>
        classesOf(values, new Classes(count, served, [], false), predicted, new Map())"""
    found = run(code, values, count, served, [each or 0 for each in expected])
    assert [None if np.isnan(each) else each for each in found["truths"]] == expected
    assert re.search(note, " ".join(found["notes"])) if note else not found["notes"]


def best_first(scores, labels, most=None):
    return [sorted(zip(labels, row, strict=True), key=lambda pair: -pair[1])[:most] for row in scores]


@pytest.mark.parametrize(
    ("labels", "dictionary", "classes"),
    [
        (["deny", "approve"], ["deny", "approve"], ["deny", "approve"]),
        (["deny", "approve"], ["Deny", "Approve"], ["Deny", "Approve"]),
        (["approve", "deny"], [], ["approve", "deny"]),
        (["approve", "deny"], ["no", "yes"], ["approve", "deny"]),
        (["1", "2"], [], ["1", "2"]),
        (["1", "2"], ["no", "yes"], ["1", "2"]),
        (["2", "10"], [], ["2", "10"]),
    ],
)
@pytest.mark.parametrize("scores", [[[0.9, 0.1], [0.2, 0.8]], [[0.3, 0.7]]])
def test_labels_that_come_best_first_get_one_order_whatever_the_batch(labels, dictionary, classes, scores):
    found = arranged(best_first(scores, labels), [], dictionary)
    assert (found.classes, found.rows) == (classes, scores)


def test_a_model_that_names_only_its_best_class_is_wrong_about_one_that_it_never_names(run):
    found = arranged(best_first([[0.7, 0.2, 0.1], [0.1, 0.8, 0.1]], ["a", "b", "c"], 1), [], [])
    assert (found.classes, found.rows, found.partial) == (["a", "b"], [[0.7, 0], [0, 0.8]], True)
    code = (
        "({ classesOf, Classes }) => classesOf([...'abc'], new Classes(2, [...'ab'], [], true), [0, 1, 1], new Map())"
    )
    assert run(code)["truths"][2] > 1
