"""The PyTorch modules behind benchmarks/exports.py's exports, for `--compare torch:FILE.py:FUNCTION`."""


def sst2():
    import transformers

    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    return transformers.AutoModelForSequenceClassification.from_pretrained(name)


def resnet18():
    import timm

    return timm.create_model("resnet18.a1_in1k", pretrained=True).eval()


def smol():
    import torch
    import transformers

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
