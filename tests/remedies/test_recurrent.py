"""Spelled-out recurrent cells, against the unchanged graph."""

import numpy as np
import pytest
from sketching import ints, settled, sketch

from lar.remedies.speed.recurrent.cell_in_a_loop import CellInALoop
from lar.remedies.speed.recurrent.unrolled_cells import UnrolledCells

from remedying import left_alone, noise, op_types

STEPS, FEATURES, WIDTH = 4, 3, 2
LSTM_GATES = """i#, f#, g#, u# = Split<axis=-1>(a#)  si# = Sigmoid(i#)  sf# = Sigmoid(f#)  su# = Sigmoid(u#)
    tg# = Tanh(g#)  k# = Mul(c@, sf#)  m# = Mul(si#, tg#)  c# = Add(m#, k#)  tc# = Tanh(c#)  h# = Mul(su#, tc#)"""
GRU_GATES = """p# = Gemm(x#, w3, b3)  q# = Gemm(h@, r3, d3)  pr#, pz#, pn# = Split<axis=1>(p#)
    qr#, qz#, spare# = Split<axis=1>(q#)  qn# = Slice(q#, corner, far)
    ar# = Add(pr#, qr#)  az# = Add(qz#, pz#)  r# = Sigmoid(ar#)  z# = Sigmoid(az#)  c# = Identity(c@)"""
LATE_RESET = "m# = Mul(qn#, r#)  an# = Add(pn#, m#)  n# = Tanh(an#)"
EARLY_RESET = "m# = Mul(r#, h@)  e# = MatMul(m#, r1)  an# = Add(e#, pn#)  n# = Tanh(an#)"
BLEND = "v# = Sub(one, z#)  k# = Mul(v#, n#)  j# = Mul(z#, h@)  h# = Add(j#, k#)"
CELLS = {
    "LSTM": f"p# = Gemm<transB=1>(x#, w4, b4)  q# = MatMul(h@, r4)  a# = Add(p#, q#)  {LSTM_GATES}",
    "LSTM joined": f"p# = Concat<axis=1>(x#, h@)  q# = MatMul(p#, both)  a# = Add(b4, q#)  {LSTM_GATES}",
    "GRU keras": f"{GRU_GATES}  {LATE_RESET}  {BLEND}",
    "GRU early": f"{GRU_GATES}  {EARLY_RESET}  {BLEND}",
    "GRU torch": f"{GRU_GATES}  {LATE_RESET}  v# = Sub(h@, n#)  k# = Mul(v#, z#)  h# = Add(k#, n#)",
    "RNN": "p# = MatMul(x#, w1)  q# = Gemm(h@, r1)  a# = Add(q#, p#)  h# = Relu(a#)  c# = Identity(c@)",
}
SHAPES = {"w4": (8, 3), "r4": (2, 8), "b4": (8,), "both": (5, 8), "w3": (3, 6), "r3": (2, 6), "b3": (6,)}
SHAPES |= {"d3": (1, 6), "w1": (3, 2), "r1": (2, 2), "other": (2, 2), "back": (2, 3), "by_row": (2, 8)}
WEIGHTS = {name: noise(*shape, seed=seed) for seed, (name, shape) in enumerate(SHAPES.items())}
WEIGHTS |= {"one": np.float32(1), "two": np.float32(2), "corner": ints(0, 4), "far": ints(2**31 - 1, 6)}
FREE = {"x": ["t", "n", FEATURES], "h0": ["m", WIDTH], "c0": ["k", WIDTH]}


def values(steps=STEPS, rows=2, states=2):
    shapes = {"x": (steps, rows, FEATURES), "h0": (states, WIDTH), "c0": (states, WIDTH)}
    return {name: 3 * noise(*shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}


def step(cell, number):
    """Return a cell's nodes, in which # stands for this step and @ for the one before."""
    return cell.replace("#", f"_{number}").replace("@", f"_{number - 1}")


def unrolled(cells, outputs="h_2 h_4 c_4", shapes=None, row="x# = Gather(x, at#)"):
    steps = [step(f"{row}  {cell}", number) for number, cell in enumerate(cells, 1)]
    places = {f"at_{number + 1}": np.array(number) for number in range(STEPS)}
    text = f"h_0 = Identity(h0)  c_0 = Identity(c0)  {'  '.join(steps)}"
    return sketch(text, values(), shapes=shapes, outputs=outputs, **WEIGHTS, **places)


def looped(cell, is_scan, outputs="y all", shapes=None, settings="", collected="h_1"):
    body = f"{step(cell, 1)}  s = Identity({collected})"
    states, results = "float[?,2] h_0, float[?,2] c_0", "float[?,?] h_1, float[?,?] c_1, float[?,?] s"
    if is_scan:
        text = f"""y, c, all = Scan<num_scan_inputs=1, {settings} body = trip ({states}, float[?,3] x_1)
            => ({results}) {{ {body} }}>(h0, c0, x)"""
    else:
        text = f"""sizes = Shape(x)  trips = Gather(sizes, first)
            y, c, all = Loop<body = trip (int64 trip, bool on, {states}) => (bool still, {results}) {{
            still = Identity(on)  row = Gather(x, trip)  x_1 = Neg(row)  {body} }}>(trips, , h0, c0)"""
    return sketch(text, values(), shapes=shapes, outputs=outputs, first=np.array(0), **WEIGHTS)


@pytest.mark.parametrize("kind", CELLS)
def test_unrolled_cells_become_one_layer_for_any_batch(kind):
    fixed = settled(UnrolledCells, *unrolled([CELLS[kind]] * STEPS))
    assert op_types(fixed).count(kind.split()[0]) == 1 and not {"Pad", "Sigmoid"} & set(op_types(fixed))
    model, inputs = unrolled([CELLS[kind]] * STEPS, shapes=FREE)
    broadcast = [] if "joined" in kind else [values(rows=5, states=1)]
    broadcast += [values(rows=1, states=3)] if kind == "LSTM" else []
    settled(UnrolledCells, model, inputs, values(rows=0, states=0), *broadcast)


def test_an_inner_cell_state_may_be_read_too():
    after = settled(UnrolledCells, *unrolled([CELLS["LSTM"]] * STEPS, outputs="c_2 su_3 h_4"))
    assert "LSTM" in op_types(after)


def test_interleaved_layers_become_one_each():
    upper = "P# = MatMul(h#, other)  Q# = MatMul(H@, r1)  A# = Add(P#, Q#)  H# = Tanh(A#)"
    cells = [f"{CELLS['LSTM']}  {upper}"] * STEPS
    cells[0] = cells[0].replace("H@", "c@")
    model, inputs = unrolled(cells, outputs="H_4", shapes=FREE)
    after = settled(UnrolledCells, model, inputs, values(rows=3, states=1))
    assert [each for each in op_types(after) if each in ("LSTM", "RNN", "MatMul")] == ["LSTM", "RNN"]


def test_steps_with_other_weights_or_fed_by_their_own_results_are_left_alone():
    rnn = CELLS["RNN"]
    assert left_alone(UnrolledCells, *unrolled([rnn, rnn.replace("r1", "other")] * 2))
    assert left_alone(UnrolledCells, *unrolled([rnn, rnn.replace("Relu", "Tanh")] * 2))
    assert left_alone(UnrolledCells, *unrolled([CELLS["LSTM"]] * STEPS, row="x# = MatMul(h@, back)"))


@pytest.mark.parametrize("is_scan", [False, True])
@pytest.mark.parametrize("kind", CELLS)
def test_a_loop_over_a_cell_becomes_one_layer(kind, is_scan):
    outputs = "y all c" if "LSTM" in kind else "y all"
    after = settled(CellInALoop, *looped(CELLS[kind], is_scan, outputs))
    assert kind.split()[0] in op_types(after) and not {"Loop", "Scan"} & set(op_types(after))


@pytest.mark.parametrize("kind", ["LSTM", "GRU keras", "RNN"])
def test_a_loop_may_have_no_trips_no_rows_and_a_state_that_is_broadcast(kind):
    """The engine's own LSTM and GRU end the process on an empty input."""
    model, inputs = looped(CELLS[kind], False, "y c" if kind == "LSTM" else "y", FREE)
    sizes = [(0, 2, 2), (0, 3, 1), (2, 0, 0), (1, 1, 1), (9, 5, 1)]
    settled(CellInALoop, model, inputs, *(values(*each) for each in sizes))


@pytest.mark.parametrize(
    ("kind", "old", "new"),
    [
        ("LSTM", "Mul(c@, sf#)", "Mul(h@, sf#)"),
        ("LSTM", "tc# = Tanh", "tc# = Relu"),
        ("LSTM", "si# = Sigmoid", "si# = HardSigmoid"),
        ("LSTM", "transB=1", "transB=1, alpha=2.0"),
        ("LSTM", "w4, b4", "w4, by_row"),
        ("GRU keras", "Sub(one, z#)", "Sub(two, z#)"),
        ("GRU keras", "Sub(one, z#)", "Sub(z#, one)"),
        ("GRU keras", "Sub(one, z#)", "Sub(one, r#)"),
        ("GRU keras", "Mul(z#, h@)", "Mul(z#, c@)"),
        ("GRU torch", "Sub(h@, n#)", "Sub(n#, h@)"),
        ("GRU early", "Mul(r#, h@)", "Mul(r#, c@)"),
        ("RNN", "Gemm(h@", "Gemm<transA=1>(h@"),
    ],
)
def test_a_cell_that_differs_in_one_step_is_left_alone(kind, old, new):
    assert old in CELLS[kind]
    cell = CELLS[kind].replace(old, new)
    assert left_alone(CellInALoop, *looped(cell, is_scan=True))
    assert left_alone(UnrolledCells, *unrolled([cell] * STEPS))


def test_a_loop_that_runs_backwards_or_gives_more_than_its_states_is_left_alone():
    assert left_alone(CellInALoop, *looped(CELLS["LSTM"], True, settings="scan_input_directions=[1],"))
    assert left_alone(CellInALoop, *looped(CELLS["LSTM"], True, collected="c_1"))
    assert left_alone(CellInALoop, *looped(CELLS["RNN"].replace("Identity", "Neg"), True, "y c"))
