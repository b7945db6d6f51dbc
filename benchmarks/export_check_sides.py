"""One side of the export check's benchmark, where torch is: `export_check_sides.py SIDE NAME MODEL INPUTS`.

It writes the seconds that the check itself took, after the imports and the building of the module.
"""

import sys
import time
from pathlib import Path

import numpy as np
import torch
import torch_references

side, name, model, inputs = sys.argv[1:]
arrays, module = dict(np.load(inputs)), getattr(torch_references, name)().eval()
tensors = tuple(map(torch.from_numpy, arrays.values()))
if side == "lar":
    import lar

    torch_references.built = module
    reference = Path(inputs).with_name("built.py")
    reference.write_text("from torch_references import built\n")
    start = time.perf_counter()
    report = lar.run(model, compare=f"torch:{reference}:built", input=inputs, iter=1, warmup_iter=0)
    assert report["exit_code"] == 0
elif side == "verification":
    from torch.onnx.verification import verify_onnx_program

    program = torch.onnx.export(module, tensors, verbose=False)
    start = time.perf_counter()
    assert verify_onnx_program(program, compare_intermediates=True)
else:
    import onnxruntime

    start = time.perf_counter()
    session = onnxruntime.InferenceSession(model)
    session.run(None, arrays)
    with torch.no_grad():
        module(*tensors)
Path(inputs).with_suffix(f".{side}").write_text(str(time.perf_counter() - start))
