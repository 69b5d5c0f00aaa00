"""`show()`, from a script and from a notebook."""

import json
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect
from sklearn import metrics
from sklearn.datasets import load_diabetes, load_iris
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from beholder_hooks.whatif import show
from tests.support.whatif import shown

IRIS = load_iris(as_frame=True)
X, SPECIES = IRIS.data, IRIS.target_names[IRIS.target]
LINEAR = LogisticRegression(max_iter=1000).fit(X, SPECIES)


def post(page, route, body):
    request = urllib.request.Request(page.url + route, json.dumps(body).encode(), {"Content-Type": "application/json"})
    with urllib.request.urlopen(request) as reply:
        return json.load(reply)


def test_two_estimators_open_with_their_class_names_and_scikit_learns_accuracy(page):
    tree = DecisionTreeClassifier(max_depth=1, random_state=0).fit(X, SPECIES)
    models = {"linear": LINEAR.predict_proba, "stump": tree.predict_proba}
    with shown(page, X.assign(species=SPECIES), models, label="species") as tab:
        expect(tab(".results b")).to_have_text(["setosa"] * 2)
        tab.open("Performance")
        assert {row["Model"]: row["Accuracy"] for row in tab.summary()} == {
            "linear": f"{LINEAR.score(X, SPECIES):.1%}",
            "stump": f"{tree.score(X, SPECIES):.1%}",
        }


def test_a_regression_on_arrays_is_recognised_and_shows_in_a_notebooks_frame(page):
    x, y = load_diabetes(return_X_y=True)
    model = LinearRegression().fit(x, y)
    with show(x, model.predict, label=y, block=False) as served:
        page.set_content(served._repr_html_())
        frame = page.frame_locator("iframe")
        frame.get_by_role("tab", name="Performance").click()
        expect(frame.locator(".summary td").last).to_have_text(f"{metrics.r2_score(y, model.predict(x)):.4g}")


def test_the_function_gets_the_callers_own_frame_back():
    table = pd.DataFrame(
        {
            0: [1.5, 2.5, np.nan],
            "band": pd.cut([1, 5, 9], [0, 4, 8, 12]),
            "grade": pd.Categorical([3, 1, 3], [3, 2, 1]),
            "mixed": pd.Series([1, "b", Decimal("0.5")], dtype=object),
            "maybe": pd.Series([True, np.nan, False], dtype=object),
            "when": pd.to_datetime(["2020-01-01", "2020-02-01", None]),
            "month": pd.period_range("2020-01", periods=3, freq="M"),
        }
    ).set_axis([7, 8, 9])
    seen = []

    def predict(given, model_name):
        seen.append((given, model_name))
        return np.full(len(given), 0.5)

    with show(table.assign(y=[0, 1, 0]), {"m": predict}, label="y", block=False) as page:
        post(
            page,
            "predict",
            {**post(page, "examples", {}), "model": {"model_type": "classification", "model_name": "m"}},
        )
    pd.testing.assert_frame_equal(seen[-1][0], table.reset_index(drop=True))
    assert seen[-1][1] == "m"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"label": "kind"}, "label='kind' is not among the table's columns"),
        ({"label": [1, 2]}, "label has 2 values, but the table has 150 rows"),
        ({"predict": LINEAR}, "not a function such as model.predict_proba"),
        ({"predict": LINEAR.predict}, "as predict_proba does"),
        ({"predict": [len] * 3}, "holds 3 models"),
        ({"classes": ["a", "b"]}, "classes has 2 names, but 'model' gives 3 scores"),
        ({"model_type": "ranking"}, "model_type='ranking' is not one of"),
        ({"table": X.head(0)}, "table is empty"),
        ({"table": "iris.csv"}, "table is a str"),
        ({"table": X.assign(species=SPECIES)}, "Feature names unseen at fit time"),
    ],
    ids=range(10),
)
def test_a_wrong_argument_is_an_exception_that_names_it(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        show(**{"table": X, "predict": LINEAR.predict_proba, "block": False, **arguments})


def test_the_page_is_on_loopback_under_a_secret_path_and_reads_no_files():
    with show(X, LINEAR.predict_proba, block=False) as page:
        assert page._server.server_address[0] == "127.0.0.1"
        for url in (page.url.rsplit("/", 2)[0] + "/settings", page.url + "labels"):
            with pytest.raises(urllib.error.HTTPError, match="404"):
                urllib.request.urlopen(url)
        with pytest.raises(OSError, match="port=0 takes any free one"):
            show(X, LINEAR.predict_proba, port=page._server.server_port, block=False)


def test_a_script_serves_until_ctrl_c_and_then_goes_on(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"):
        monkeypatch.delenv(name, raising=False)
    code = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from beholder_hooks.whatif import show; show({'x': [0.2, 0.7]}, lambda table: table.x); print('after')"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as script:
        try:
            url = next(word for word in script.stdout.readline().split() if word.startswith("http"))
            with urllib.request.urlopen(url + "settings") as reply:
                assert json.load(reply)["given"]["rows"] == 2
        finally:
            script.send_signal(signal.SIGINT)
        assert script.stdout.read() == "after\n"
