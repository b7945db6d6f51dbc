"""Export a classifier with torch's default exporter: `python export_with_dynamo.py HUB_NAME FOLDER`."""

import sys

import timm
import torch
import transformers


class TextClassifier(torch.nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = transformers.AutoModelForSequenceClassification.from_pretrained(name)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids=input_ids, attention_mask=attention_mask).logits


if __name__ == "__main__":
    name, folder = sys.argv[1:]
    if name.startswith("timm/"):
        model, axes = timm.create_model(name.removeprefix("timm/"), pretrained=True), [{0: "batch"}]
        example = (torch.randn(2, 3, 224, 224),)
    else:
        transformers.AutoTokenizer.from_pretrained(name).save_pretrained(folder)
        model, axes = TextClassifier(name), [{0: "batch", 1: "seq"}] * 2
        example = torch.randint(1000, 2000, (2, 16)), torch.ones(2, 16, dtype=torch.long)
    path = f"{folder}/model.onnx"
    torch.onnx.export(model.eval(), example, path, dynamic_shapes=axes, output_names=["logits"])
