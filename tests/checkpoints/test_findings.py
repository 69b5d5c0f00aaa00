"""Each fault is named once, with its tensor and steps, and what only looks like one is not."""

import ml_dtypes
import numpy as np
import pytest

from tests.support.checkpoint_files import cut_short, found, inspected, model, run, save

W = "h.2.fc.weight"


def series(root, change=lambda tensors, step: None):
    for step in (100, 200, 300, 1000):
        change(tensors := model(step), step)
        save(root / f"checkpoint-{step}", tensors)
    return root


def scaled(index, factor, name=W):
    def change(tensors):
        tensors[name][index] *= factor

    return change


FAULTS = [
    ("non_finite", W, scaled((3, 4), np.nan), "1 NaN among its 3,072 values, the first at [3, 4]"),
    ("non_finite", "h.0.fc.bias", scaled(5, np.inf, "h.0.fc.bias"), "the first at [5]"),
    ("scale_jump", W, scaled(..., 5), "5 times its 0.0198"),
    ("scale_jump", W, scaled(..., 1e30), "times its 0.0198"),
    ("scale_jump", W, scaled(..., 0.01), "1/100 of its 0.0198"),
    ("scale_jump", W, scaled(..., 0), "square of 0, against"),
    ("scale_jump", "h.0.fc.bias", scaled(..., 10, "h.0.fc.bias"), "10 times"),
    ("dead_rows", W, scaled(0, 0), "1 of its 64 rows (0)"),
    ("dead_rows", W, scaled(np.s_[:, 10:17], 0), "7 of its 48 columns (10, 11, 12, 13, 14 and 2 more)"),
    ("outlier_channels", W, scaled(9, 12), "row 9 has"),
    ("outlier_channels", W, scaled(np.s_[:, 9], 500), "column 9 has"),
    ("outlier_channels", W, scaled((1, 2), 1e38), " at [1, 2]"),
]


@pytest.mark.parametrize("last", [200, 1000])
@pytest.mark.parametrize(("kind", "name", "fault", "words"), FAULTS)
def test_a_fault_is_one_finding_whether_it_lasts_or_not(tmp_path, kind, name, fault, words, last):
    series(tmp_path, lambda tensors, step: 200 <= step <= last and fault(tensors))
    assert found(tmp_path) == [(kind, name, 200, last)]
    (finding,) = inspected(tmp_path)["findings"]
    assert words in finding["message"] and ("no longer" in finding["message"]) == (last == 200)


@pytest.mark.parametrize(
    ("kind", "fault"),
    [("dead_rows", scaled(np.s_[20:23], 0)), ("dead_rows", scaled(..., 0)), ("outlier_channels", scaled(7, 50))],
)
def test_a_lone_checkpoint_shows_its_faults_but_not_those_that_its_base_had(tmp_path, kind, fault):
    for name, step in (("base", 0), ("tuned", 1)):
        fault(tensors := model(step))
        save(tmp_path / name, tensors)
    assert found(tmp_path / "tuned") == [(kind, W, 0, 0)]
    assert kind not in [each[0] for each in found(tmp_path / "tuned", "--base", tmp_path / "base")]


def test_a_second_fault_in_a_tensor_is_seen_after_its_first(tmp_path):
    series(tmp_path, lambda tensors, step: scaled(..., {200: np.nan, 300: 50, 1000: 50}.get(step, 1))(tensors))
    assert found(tmp_path) == [("non_finite", W, 200, 200), ("scale_jump", W, 300, 1000)]


def test_a_model_full_of_nan_is_one_finding_that_names_the_last_good_checkpoint(tmp_path):
    series(tmp_path, lambda tensors, step: step >= 300 and [each.fill(np.nan) for each in tensors.values()])
    (finding,) = inspected(tmp_path)["findings"]
    assert "10 other tensors" in finding["message"] and "before it is `checkpoint-200`" in finding["message"]


def test_a_save_that_left_no_weights_is_noticed(tmp_path):
    (series(tmp_path) / "checkpoint-1000/model.safetensors").rename(tmp_path / "checkpoint-1000/optimizer.pt")
    assert found(tmp_path) == [("damaged_file", "checkpoint-1000", 1000, 1000)]


def test_a_damaged_file_is_a_finding_and_the_others_are_still_compared(tmp_path):
    series(tmp_path, lambda tensors, step: step >= 300 and scaled(..., 50)(tensors))
    cut_short(tmp_path / "checkpoint-200/model.safetensors")
    assert found(tmp_path) == [("damaged_file", "checkpoint-200", 200, 200), ("scale_jump", W, 300, 1000)]
    lines = run(tmp_path).out.splitlines()
    assert [line.split()[-1] for line in lines if line.startswith("checkpoint-")] == [
        "none", "damaged_file", "scale_jump", "scale_jump",
    ]  # fmt: skip
    assert any(line.startswith("h.2.fc ") for line in lines)


@pytest.mark.parametrize("is_rescaled", [False, True])
def test_a_whole_model_may_grow_from_a_small_start_but_not_be_multiplied(tmp_path, is_rescaled):
    noise = np.random.default_rng(9)
    later = {name: each * 10 if is_rescaled else noise.normal(each, 0.2) for name, each in model().items()}
    save(tmp_path / "checkpoint-0", model())
    for step in (500, 900):
        save(tmp_path / f"checkpoint-{step}", later)
    assert found(tmp_path) == [("scale_jump", "embed.weight", 500, 900)] * is_rescaled


def as_pretrained(tensors, step):
    """What healthy models hold, and a naive rule would report."""
    angles = np.arange(40)[:, None] / 10 ** np.arange(8)
    tensors["embed.weight"][[5, *range(290, 300)]] = 0  # the padding token, and a vocabulary that is rounded up
    tensors["h.1.fc.weight"][:, 3] *= 12
    tensors["h.3.fc.weight"][4] *= 1e-30  # decayed
    tensors["h.3.fc.bias"][7] = 3
    tensors["h.4.fc.bias"] *= (step / 1000) ** 2  # from zero, through a warm-up
    tensors |= {
        "h.0.attn.bias": np.tril(np.ones((1, 1, 32, 32), np.float32)),
        "h.0.attn.masked_bias": np.full(1, -1e4, np.float32),
        "causal_mask": np.triu(np.full((32, 32), -np.inf, np.float32), 1),
        "position_ids": np.arange(40)[None],
        "rotary.inv_freq": 1 / 10 ** np.arange(8.0),
        "embed_positions.weight": np.hstack([np.sin(angles), np.cos(angles)]),
        "bn.running_var": np.full(64, 1.0 + step**2 / 100),
    }


def test_masks_padding_natural_outliers_and_growth_from_zero_are_no_findings(tmp_path):
    as_pretrained(base := model(), 0)
    save(tmp_path / "base", base)
    series(tmp_path / "out", as_pretrained)
    assert not found(tmp_path / "base") + found(tmp_path / "out") + found(tmp_path / "out", "--base", tmp_path / "base")


@pytest.mark.parametrize("prefix", ["", "transformer.", "module._orig_mod.", "base_model.model."])
@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_a_layer_that_never_moved_is_found_under_any_prefix_and_rounding(tmp_path, prefix, dtype):
    base = model()
    tuned = model(1) | {name: base[name] for name in (W, "h.2.fc.bias", "h.3.fc.bias")}
    save(tmp_path / "tuned", {prefix + name: each.astype(dtype) for name, each in tuned.items()})
    (finding,) = inspected(tmp_path / "tuned", "--base", save(tmp_path / "base", base))["findings"]
    assert (finding["kind"], finding["tensor"]) == ("never_moved", f"weights/{prefix}{W}")
    assert ("in a sample" in finding["message"]) == (dtype != np.float32)


def test_one_changed_value_is_a_move_and_a_frozen_layer_without_a_base_is_only_a_remark(tmp_path):
    base = model()
    series(tmp_path / "out", lambda tensors, step: tensors.update({"embed.weight": base["embed.weight"]}))
    described = inspected(tmp_path / "out")
    assert not described["findings"] and "1 layer did not change" in str(described["remarks"])
    base["embed.weight"][17, 2] += 1e-6
    assert not found(tmp_path / "out", "--base", save(tmp_path / "base", base))


def test_the_estimate_of_a_move_is_near_the_truth(tmp_path):
    base, tuned = model(), model(1)
    (seen,) = inspected(save(tmp_path / "tuned", tuned), "--base", save(tmp_path / "base", base))["checkpoints"]
    for each in seen["tensors"]:
        name = each["name"].removeprefix("weights/")
        truth = np.linalg.norm(tuned[name] - base[name]) / np.linalg.norm(base[name])
        assert each["moved"] == pytest.approx(truth, rel=0.1)
