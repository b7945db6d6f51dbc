"""The onnxruntime of another Python environment, behind the same Engine and Session as lar's own.

`start`, `worker` and `channel` run in that environment, with the few modules of `lar.engine` that they
import. Those must do with Python 3.9, any numpy and onnxruntime, and nothing else.
"""
