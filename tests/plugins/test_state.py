import numpy as np
import pytest

import lar

from support import errors, f32, run, save, save_ort

COUNTER = "g (float[1] x, float[1] h) => (float[1] y) { y = Add(h, x) }"
CACHE = """g (float[1] x, float[past] "past.0", float[past] "past.1", float["past + 1"] mask) => (y, float[n] "now.0", float[n] "now.1") {
    "now.0" = Concat<axis=0>("past.0", x) "now.1" = Concat<axis=0>(x, "past.1") y = Mul("now.0", mask) }"""


@pytest.mark.parametrize("make", [save, save_ort])
def test_warm_up_changes_no_state(iterations, make):
    seen = iterations(
        make(COUNTER), state="y:h", feed={"x": f32([1, 2, 3])}, input="h:[10]", warmup_iter=5, iter=None
    )
    assert [iteration.outputs["y"].item() for iteration in seen] == [11, 13, 16]


def test_state_starts_at_zero(iterations):
    assert iterations(save(COUNTER), state="y:h", input="x:[2]", iter=4)[-1].outputs["y"] == 8


def test_a_cache_that_grows_and_a_mask_that_follows(iterations):
    last = iterations(save(CACHE), state="now.*:past.*", feed={"x": f32([1, 2, 3])}, dim="past=0", iter=None)[
        -1
    ]
    assert {name: value.tolist() for name, value in last.outputs.items()} == {
        "y": [1, 2, 3],
        "now.0": [1, 2, 3],
        "now.1": [3, 2, 1],
    }


def test_names_with_colons(iterations):
    model = save('g (float[1] "h:0") => (float[1] "y:0") { "y:0" = Exp("h:0") }')
    assert iterations(model, state="y:0:h:0", iter=2)[-1].outputs["y:0"] == pytest.approx(np.e)


def test_a_check_sees_the_state():
    (finding,) = errors(run(COUNTER, state="y:h", input="x:[30]", iter=10, range=100))
    assert (finding["iteration"], finding["value"]) == (3, 120)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--state y", ["OUTPUT:INPUT"]),
        ("--state h:y", ["no output 'h'"]),
        ("--state y:hh", ["Did you mean h?"]),
        ("--state z*:h*", ["no output 'z*'"]),
        ("--state y:i", ["y is float32 {1}, but i takes int64"]),
        ("--state y:h --thread 2", ["--thread"]),
        ("--state y:h --feed h:h.npy", ["also fed"]),
    ],
)
def test_refusals(cli, arguments, words):
    np.save("h.npy", f32([1]))
    cli(save(COUNTER.replace("h)", "h, int64[1] i)", 1)), *arguments.split()).refused(*words)


def test_a_number_in_place_of_an_input_is_refused():
    with pytest.raises(lar.UsageError, match="the model has no input '3'"):
        run("g (float[1] x) => (y) { y = Abs(x) }", state={"y": 3})
