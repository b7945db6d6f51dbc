"""Export a classifier four times: `python export_at_one.py HUB_NAME FOLDER`.

Each of torch's two exporters writes it at a batch of 1, and with a free batch.
"""

import sys

import timm
import torch
import transformers
from export_with_dynamo import TextClassifier

if __name__ == "__main__":
    name, folder = sys.argv[1:]
    if name.startswith("timm/"):
        model, inputs = timm.create_model(name.removeprefix("timm/"), pretrained=True), ["x"]
        example = [torch.randn(2, 3, 224, 224)]
    elif "vit" in name:
        model, inputs = transformers.AutoModelForImageClassification.from_pretrained(name), ["pixel_values"]
        example = [torch.randn(2, 3, 224, 224)]
    else:
        model, inputs = TextClassifier(name), ["input_ids", "attention_mask"]
        example = [torch.randint(1000, 2000, (2, 64)), torch.ones(2, 64, dtype=torch.long)]
        example[1][:, -4:] = 0  # Tracing drops a mask that hides nothing.
    for exporter, axes in (
        ("dynamo", {"dynamic_shapes": [{0: "batch"}] * len(inputs)}),
        ("script", {"dynamic_axes": {port: {0: "batch"} for port in (*inputs, "logits")}}),
    ):
        options = {"dynamo": exporter == "dynamo", "input_names": inputs, "output_names": ["logits"]}
        one = tuple(values[:1] for values in example)
        torch.onnx.export(model.eval(), one, f"{folder}/{exporter}_fixed.onnx", **options)
        torch.onnx.export(model.eval(), tuple(example), f"{folder}/{exporter}_free.onnx", **options, **axes)
