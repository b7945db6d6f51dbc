"""The Judge by itself, with numpy as the oracle."""

import json
import math

import ml_dtypes
import numpy as np
import pytest

from lar import Gates
from lar.judging.by_task import TaskJudge
from lar.judging.examples import Example
from lar.judging.judge import Items, Judge
from lar.judging.masks import is_mask, shared_masks
from lar.judging.tasks import BUILT_IN
from lar.tensors import Tolerance

from support import f32

MASKS = [-1e4, -65504, -1e9, float(np.finfo(np.float32).min), -math.inf]


def judged(*pairs, name="y", outputs=(), **bounds):
    judge = Judge(Gates(**bounds), Tolerance(), outputs=outputs)
    for number, (expected, actual) in enumerate(pairs):
        judge.add(name, f32(expected), f32(actual), Items(range(number, number + 1), f"set {number}"))
    return judge


def snr(expected, actual):
    return 20 * math.log10(np.linalg.norm(expected) / np.linalg.norm(np.subtract(expected, actual)))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_each_usual_mask_is_one_in_each_type(dtype):
    with np.errstate(over="ignore"):
        values = np.array([*MASKS, -8000, 0, 1e4, math.inf, math.nan]).astype(dtype)
    assert is_mask(values).tolist() == [True] * 5 + [False] * 5


def test_integers_and_the_troughs_of_a_signal_are_no_masks():
    assert not is_mask(np.array([-(10**9)])).any()
    wave = 30_000 * np.sin(f32(range(100)))
    assert not shared_masks(wave, wave + 1).any()
    assert judged((wave, wave + 1), min_snr=0).worst()["snr_db"] == pytest.approx(snr(wave, wave + 1))


@pytest.mark.parametrize("mask", MASKS)
def test_a_mask_does_not_drown_the_noise_beside_it_or_in_another_item(mask):
    # The scores under the mask differ too, as when a mask is added to them.
    judge = judged(([3, 4, mask + 2], [0, 4, mask + 1]), ([mask] * 3, [mask] * 3), min_snr=10)
    assert (judge.passed, judge.worst()["snr_db"]) == (False, pytest.approx(snr([3, 4], [0, 4])))


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("pair", [(-2e4, -4e4), (-1e9, -65504), (-1e4, 0), (-1e9, -math.inf)], ids=str)
def test_a_mask_hides_no_difference_between_deep_values(mask, pair):
    values = [[3, 4, mask, side] for side in pair]
    assert not judged(values, min_snr=10).passed
    assert not judged(values).passed


@pytest.mark.parametrize("mask", MASKS)
def test_equal_values_pass_with_or_without_anything_beside_their_masks(mask):
    for values in [mask, mask], [1, mask], mask:
        judge = judged((values, values), min_snr=200)
        assert (judge.passed, judge.excess, judge.worst()["snr_db"]) == (True, 0, math.inf)


@pytest.mark.parametrize(
    ("name", "is_left_out"),
    [("kv_cache_out", True), ("kvcache_out", True), ("cached_logits", False), ("representation", False)],
)
def test_only_a_cache_beside_scores_is_left_out(name, is_left_out):
    pair = [9, 0], [0, 9]
    assert judged(pair, name=name, outputs=[name, "logits"], max_kl=0.1).passed == is_left_out
    assert not judged(pair, name=name, outputs=[name], max_kl=0.1).passed
    assert not judged(pair, name=name, outputs=[name, "logits"]).passed
    assert not judged(([1, 2], [1, math.nan]), name=name, outputs=[name, "logits"], max_kl=0.1).passed


@pytest.mark.parametrize("gate", [{"min_snr": -1000}, {"min_agreement": 0}, {"max_kl": 1e30}], ids=str)
@pytest.mark.parametrize("expected", [[1, math.nan], [-math.inf, 2], [1, math.inf]], ids=str)
def test_no_gate_admits_an_infinite_error(gate, expected):
    assert not judged((expected, [1, 2]), **gate).passed


@pytest.mark.parametrize("gate", [{"min_agreement": 50}, {"max_kl": 1e30}], ids=str)
def test_scores_that_are_nan_on_both_sides_do_not_agree(gate):
    assert not judged(([1, math.nan], [1, math.nan]), **gate).passed


def test_a_judge_that_has_seen_nothing_has_not_passed():
    assert not judged(min_snr=0).passed


@pytest.mark.parametrize("bounds", [{"min_snr": 15}, {"min_snr": 25}, {"max_kl": 1e-9}, {"max_kl": 1}, {}])
def test_the_excess_is_over_1_just_if_it_fails(bounds):
    judge = judged(([3, 4], [3, 4.5]), **bounds)
    assert (judge.excess > 1) != judge.passed
    if "min_snr" in bounds:
        assert judge.excess == pytest.approx(10 ** ((bounds["min_snr"] - 20) / 10))


def test_a_symmetric_judge_takes_the_weaker_side_for_the_signal():
    rules = Judge(Gates(min_snr=3), Tolerance(), is_symmetric=True)
    for truth, found in ([1, 1], [2, 2]), ([2, 2], [1, 1]):
        judge = rules.after(lambda _, found=found: {"y": f32(found)}, [Example({}, {"y": f32(truth)})])
        assert (judge.passed, judge.worst()["snr_db"]) == (False, 0)
    assert not rules.totals


def test_merged_states_give_the_figures_of_one_judge():
    pairs = [([3, number, -2e4], [3, 1, -2e4 - 3000 * number]) for number in range(8)]
    whole, merged = judged(*pairs, min_snr=40), judged(*pairs[:1], min_snr=40)
    rest = judged(min_snr=40)
    for number, pair in list(enumerate(pairs))[1:]:
        rest.add("y", *map(f32, pair), Items(range(number, number + 1), f"set {number}"))
    merged.merge(json.loads(json.dumps(rest.state())))
    assert merged.worst() == pytest.approx(whole.worst())
    assert merged.worst_items == whole.worst_items


def test_items_of_a_checkpoint_without_tasks_still_count():
    old = judged(*[([1, 0], [0, 1])] * 9, min_agreement=90).state()
    del old["tasks"]
    judge = Judge(Gates(min_agreement=90), Tolerance(), tasks=TaskJudge(BUILT_IN, named="classification"))
    judge.merge(old)
    for name, pair in judge.add_task({}, {"y": (f32([3, 0]), f32([3, 0]))}).items():
        judge.add(name, *pair)
    assert (judge.task_entry()["agreement"], judge.passed) == (1, False)
