"""The peer that does the least: `python bare.py MODEL INPUTS.npz RUNS`."""

import sys

import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])
inputs = dict(np.load(sys.argv[2]))
for _ in range(int(sys.argv[3])):
    session.run(None, inputs)
