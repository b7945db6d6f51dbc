"""--repair as a user meets it: its files, its proof, its report, and the command in errors."""

import copy
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from repairing import FIXED, assert_gives, inputs_for, model, refusal, repair

import lar
from lar.remedies import Repair

import decoders
from remedying import noise
from support import contents, load_json, save

LINEAR, WIDE = "p = MatMul(x, w)  y = Softmax(p)", "g (float[n,128] x) => (float[n,128] y)"


def sound():
    return model(LINEAR, w=noise(4, 4))


def too_new(proto=None):
    proto = proto or sound()
    proto.ir_version, proto.opset_import[0].version = 99, 99
    return proto


def with_future_format(proto):
    proto.ir_version = 99
    return proto


def wide(seed=0):
    return model(LINEAR, head=WIDE, w=noise(128, 128, seed=seed) / 10)


def save_apart(proto, path="broken.onnx", location="weights.bin", **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(proto, path, save_as_external_data=True, location=location, **options)
    return path


def test_the_user_is_told_what_was_wrong_and_how_it_is_proved(cli):
    result = cli(save(too_new()), "--repair", FIXED, "--report", "r.json", "--check_all")
    assert result.code == 0
    assert "It was 99" in result.out
    report = load_json("r.json")
    assert [remedy["name"] for remedy in report["repair"]["remedies"]] == ["ir-version", "opset-too-new"]
    assert report["repair"]["verified_by"] == ["onnx-checker", "engine", "reference-evaluator"]
    assert report["model"]["path"] == FIXED
    assert_gives(sound())


def test_a_reference_that_is_the_same_model_is_the_repaired_one(cli):
    references = ["--compare=unoptimized", "--versus=unoptimized", "--iter=1"]
    assert cli(save(too_new()), "--repair", FIXED, "--report", "r.json", *references).code == 0
    assert load_json("r.json")["compare"]["passed"]


def test_the_evaluator_bears_out_products_in_float16():
    head, weight = "g (float16[1,2,4,4] x) => (float16[1,2,4,4] y)", noise(2, 2, 1, 1).astype(np.float16)
    broken = too_new(model("c = Conv(x, w)  y = MatMul(c, x)", head=head, w=weight))
    assert "reference-evaluator" in repair(broken)["repair"]["verified_by"]


def common_faults():
    """Each broken model with its twin."""
    yield too_new(), sound()
    masked = "g (int64[n,4] mask, float16[n,4] x) => (float16[n,4] y) <float16[n,4] weight>"
    yield tuple(model(f"weight = Cast<to={to}>(mask)  y = Mul(x, weight)", head=masked) for to in (1, 10))
    head, w = "g (double[n,2,8,8] x) => (double[n,3,6,6] y)", noise(3, 2, 3, 3)
    twin = model("s = Cast<to=1>(x)  c = Conv(s, w)  y = Cast<to=11>(c)", head=head, w=w)
    yield model("y = Conv(x, w)", head=head, w=w.astype(np.float64)), twin
    body = "s = Squeeze<axes=[1]>(x)  y = ReduceSum<axes=[1], keepdims=0>(s)"
    yield tuple(model(body, opset, "g (float[n,1,4] x) => (float[n] y)") for opset in (13, 11))
    body, head = "f = Reshape(x, traced)  y = MatMul(f, w)", "g (float[batch,2,4] x) => (float[batch,3] y)"
    yield tuple(model(body, head=head, w=noise(8, 3), traced=shape) for shape in ([1, -1], [0, -1]))


@pytest.mark.parametrize(("broken", "twin"), list(common_faults()))
def test_a_common_fault_is_cured_by_the_command_that_its_error_names(cli, broken, twin):
    result = cli(save(broken), "--batch_size", 3)
    _, *words = shlex.split(result.err.splitlines()[-1].partition("To repair it: ")[2])
    assert cli(*words, "--iter", 1).code == 0
    assert_gives(twin, path="model_repaired.onnx")


def test_a_batch_size_that_the_model_does_not_take_names_the_command(cli):
    fixed = model(LINEAR, head="g (float[1,4] x) => (float[1,4] y)", w=noise(4, 4))
    cli(save(fixed), "--batch_size", 3).refused("--repair model_repaired.onnx --free_batch --batch_size 3")


def test_a_sound_model_comes_back_byte_for_byte(cli):
    result = cli(save(sound()), "--repair", FIXED)
    assert (result.code, Path(FIXED).read_bytes()) == (0, Path("model.onnx").read_bytes())
    assert "the model is sound" in result.out


def test_a_sound_model_takes_its_weights_along():
    save_apart(wide(), "from/model.onnx")
    assert not repair("from/model.onnx")["repair"]["changed"]
    assert Path(FIXED).read_bytes() == Path("from/model.onnx").read_bytes()
    assert_gives(wide())


def test_weights_of_another_model_at_the_destination_stay():
    save_apart(wide(), "from/model.onnx")
    save_apart(wide(seed=1), "other.onnx")
    repair("from/model.onnx")
    assert_gives(wide())
    assert_gives(wide(seed=1), path="other.onnx")


def test_metadata_and_names_stay():
    broken = too_new()
    broken.metadata_props.add(key="labels", value="cat")
    broken.doc_string, broken.graph.node[0].doc_string = "about", "note"
    repair(broken)
    fixed = onnx.load(FIXED)
    assert (fixed.graph, fixed.metadata_props, fixed.doc_string) == (
        broken.graph,
        broken.metadata_props,
        "about",
    )


def test_the_model_is_never_written_over(cli):
    save_apart(too_new(wide()), location="fixed.onnx.data")
    before = contents()
    for target in ("broken.onnx", FIXED):
        cli("broken.onnx", "--repair", target).refused("would overwrite")
        assert contents() == before


def test_a_model_in_the_hugging_face_cache():
    save_apart(too_new(wide()), "blobs/model.onnx")
    Path("snapshots/main").mkdir(parents=True)
    for name, blob in (("model.onnx", "a1"), ("weights.bin", "b2")):
        Path("blobs", name).rename(f"blobs/{blob}")
        Path("snapshots/main", name).symlink_to(f"../../blobs/{blob}")
    repair("snapshots/main/model.onnx")
    assert_gives(wide())


@pytest.mark.parametrize("name", ["renamed.data", "data/weights.bin"])
def test_weights_under_another_name_are_found_by_their_size(name):
    save_apart(wide())
    Path("data").mkdir()
    Path("weights.bin").rename(name)
    Path("decoy.bin").write_bytes(bytes(70_000))
    assert repair("broken.onnx")["repair"]["remedies"][0]["name"] == "weights-elsewhere"
    assert_gives(wide())


def test_weights_are_never_guessed():
    save_apart(wide())
    Path("weights.bin").rename("away")
    shutil.copy("away", "also")
    assert "Each of also, away has their size" in refusal("broken.onnx").replace(" and ", ", ")
    repair("broken.onnx", model_data_file="away")
    assert_gives(wide())
    for name in ("away", "also", f"{FIXED}.data"):
        Path(name).unlink()
    assert "its weights are missing" in refusal("broken.onnx")
    save_apart(wide(seed=1), "sibling.onnx", "sibling.bin")
    assert "belongs to sibling.onnx" in refusal("broken.onnx")


def test_weights_that_are_cut_short():
    save_apart(wide())
    Path("weights.bin").write_bytes(bytes(100))
    assert "cut short" in refusal("broken.onnx")


def test_a_constant_that_shape_inference_needs_is_brought_back():
    def reshaping():
        return model("y = Reshape(x, shape)", shape=np.array([-1, 4]))

    assert repair(save_apart(reshaping(), size_threshold=0))["repair"]["changed"]
    assert_gives(reshaping())


class Harmful(Repair):
    name, cause, cure = "harmful", "Nothing is wrong.", "The softmax is over the batch."

    def apply(self, model):
        model.proto.graph.node[1].attribute.append(onnx.helper.make_attribute("axis", 0))
        return [lar.remedies.Change()]


class Offering:
    def lar_remedies(self):
        return [Harmful]


@pytest.mark.parametrize(
    ("proto", "witness"), [(sound, "unoptimised engine"), (too_new, "reference evaluator")]
)
def test_a_remedy_that_changes_the_numbers_writes_nothing(proto, witness):
    words = refusal(proto(), plugins=[Offering()], report="r.json")
    assert "does not give what" in words
    assert witness in words
    assert not load_json("r.json")["repair"]["passed"]


def test_the_verdict_says_when_nothing_could_run_the_original():
    twin = model("y = com.microsoft.QuickGelu(x)", domains=("com.microsoft",))
    broken = with_future_format(copy.deepcopy(twin))
    report = repair(broken)
    assert report["repair"]["verified_by"] == ["onnx-checker", "engine"]
    assert report["results"][0]["verdict"] == "partial"
    assert_gives(twin)


def test_a_change_that_was_not_compared_is_named():
    broken = sound()
    broken.opset_import.pop()
    redeclared = broken.graph.output[0].type.tensor_type.shape.dim[1]
    redeclared.dim_value = 5
    report = repair(broken)
    assert report["results"][0]["verdict"] == "partial"
    assert "nothing could run the model before opset-imports" in report["findings"][0]["message"]


def test_blank_outputs_prove_nothing():
    report = repair(too_new(model("y = Sub(x, x)")))
    assert "reference-evaluator" not in report["repair"]["verified_by"]
    assert "could not have shown a fault" in report["findings"][0]["message"]


def test_the_evaluators_own_fault_fails_no_repair():
    twin = model("y = Softmax<axis=1>(x)", 11, "g (float[n,3,4] x) => (float[n,3,4] y)")
    broken = with_future_format(copy.deepcopy(twin))
    assert "reference-evaluator" in repair(broken)["repair"]["verified_by"]
    assert_gives(twin)


def test_a_random_model_is_repaired():
    broken = too_new(model("r = RandomNormalLike(x)  y = Add(x, r)"))
    assert repair(broken)["exit_code"] == 0


def test_the_users_inputs_serve_the_proof():
    broken = too_new(model("y = Gather(w, x)", head="g (int64[n] x) => (float[n,4] y)", w=noise(4, 4)))
    assert "fails while running" in refusal(broken, input={"x": np.array([9])})
    report = repair(broken, feed={"x": np.array([0, 3, 1])}, iter=None)
    assert "3 input sets" in report["repair"]["proofs"][1]["summary"]


def test_all_faults_without_a_cure_are_named():
    words = refusal(too_new(model("a = my.Fancy(x)  y = Add(a, lost)")))
    for expected in (
        "reads lost",
        "no operator my.Fancy",
        "--c_opr_lib",
        "ir-version",
        "Nothing was written",
    ):
        assert expected in words


@pytest.mark.parametrize("flags", [[], ["--check_all"], ["--lite"]])
def test_a_load_error_ends_with_the_command_that_cures_it(cli, flags):
    np.savez("in.npz", **inputs_for(sound()))
    result = cli(save(too_new(), "it's broken.onnx"), "--input", "in.npz", *flags)
    assert result.code == 2
    lar_word, *words = shlex.split(result.err.splitlines()[-1].partition("To repair it: ")[2])
    assert (lar_word, cli(*words).code) == ("lar", 0)
    assert_gives(sound(), path="it's broken_repaired.onnx")


def test_lars_own_errors_and_the_checker_name_the_command(cli):
    broken = sound()
    broken.opset_import.pop()
    cli(save(broken)).refused("names no opset", "--repair model_repaired.onnx")
    broken = sound()
    broken.graph.node.reverse()
    result = cli(save(broken), "--check_all")
    assert (result.code, "--repair model_repaired.onnx" in result.out) == (1, True)


def test_no_command_is_named_that_would_not_cure(cli):
    result = cli(save(too_new(model("y = Add(x, lost)"))))
    assert (result.code, "--repair" in result.err) == (2, False)
    assert sorted(map(str, contents())) == ["model.onnx"]


def test_a_language_model_is_repaired_as_a_folder(cli):
    decoders.export()
    folder = Path("export")
    expected = lar.run(folder, generate=4, iter=1, quiet=True)["generation"]["text"]
    for file in folder.rglob("*.onnx"):
        onnx.save(with_future_format(onnx.load(file)), file)
    result = cli(folder, "--generate", 4)
    _, *words = shlex.split(result.err.splitlines()[-1].partition("To repair it: ")[2])
    assert cli(*words, "--iter", 1).code == 0
    assert lar.run("export_repaired", generate=4, iter=1, quiet=True)["generation"]["text"] == expected


def test_the_error_of_a_reference_names_no_command_for_the_model(cli):
    nameless = sound()
    nameless.graph.name = ""
    result = cli(save(nameless), "--compare", save(too_new(), "other.onnx"))
    assert (result.code, "--repair" in result.err) == (2, False)


def test_flags_that_do_not_fit(cli):
    cli(save(), "--free_batch").refused("does nothing without --repair")
    cli(save(), "--repair", "fixed.ort").refused("must name an .onnx file")
