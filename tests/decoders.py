"""One tiny transformer in each exporter's convention, and the same in numpy without any cache as their oracle."""

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import tokenizers

from support import save

WORDS = [
    "<pad>",
    "<s>",
    "</s>",
    "the",
    "a",
    "cat",
    "dog",
    "sat",
    "ran",
    "on",
    "under",
    "mat",
    "rug",
    "and",
    "then",
    "it",
    "was",
    "red",
    "blue",
    "big",
    "small",
    "very",
    "not",
    ".",
]
VOCABULARY, WIDTH, HEADS, HEAD, LAYERS, POSITIONS = len(WORDS), 32, 2, 16, 2, 64
START, END = 1, 2

_random = np.random.default_rng(5)
_SHAPES = {
    "embedding": (VOCABULARY, WIDTH),
    "places": (POSITIONS, WIDTH),
    "head": (WIDTH, VOCABULARY),
    "taps": (WIDTH, 1, 3),
    **{f"{name}{layer}": (WIDTH, WIDTH) for name in ("wq", "wk", "wv", "wo", "up", "down") for layer in (*range(LAYERS), "x")},
}  # fmt: skip
W = {
    name: (_random.normal(size=shape) * (0.25 if shape[0] == WIDTH else 1)).astype(np.float32)
    for name, shape in _SHAPES.items()
}
_ANGLES = np.outer(np.arange(POSITIONS), 100.0 ** -np.linspace(0, 1, HEAD // 2))
W |= {"cos": np.cos(_ANGLES).astype(np.float32), "sin": np.sin(_ANGLES).astype(np.float32)}
_INTEGERS = {
    "i0": 0,
    "i1": 1,
    "i2": 2,
    "a0": [0],
    "a1": [1],
    "a2": [2],
    "a12": [1, 2],
    "last2": [-2],
    "end": [2**31],
    "last": 31,
}
_INTEGERS |= {"split": [0, 0, HEADS, HEAD], "join": [0, 0, WIDTH]}
CONSTANTS = {name: np.array(value) for name, value in _INTEGERS.items()} | {
    "scale": 0.25,
    "low": -1e9,
    "tenth": 0.1,
}


@dataclass(frozen=True)
class Decoder:
    cache: str = "concat"
    """Also `fused` for GroupQueryAttention, `given` for a pair's first decoder, and `none`."""
    has_positions: bool = True
    is_hybrid: bool = False
    has_encoder: bool = False
    keeps: str = "all"
    """The tokens that get logits: also `last`, or `asked` for num_logits_to_keep."""
    fault: str = ""
    past: str = "past_key_values.{}"
    present: str = "present.{}"
    tokens: str = "batch,seq"

    def logits(self, tokens, source=None):
        """The oracle, in float64, for one text."""
        x = W["embedding"][tokens].astype(np.float64)
        if self.cache != "fused":
            x += W["places"][: len(x)]
        if self.is_hybrid:
            padded = np.pad(x, [(2, 0), (0, 0)])
            x = x + sum(padded[tap : tap + len(x)] * W["taps"][:, 0, tap] for tap in range(3))
            x = x + 0.1 * x.cumsum(0)
        for layer in range(LAYERS):
            x = x + _attend(x, x, layer, is_causal=True, is_rotary=self.cache == "fused")
            x = x + np.tanh(x @ W[f"up{layer}"]) @ W[f"down{layer}"]
        if self.has_encoder:
            x = x + _attend(x, np.tanh(W["embedding"][source] + W["places"][: len(source)]), "x")
        return x @ W["head"]

    def greedy(self, prompt, count, ends=(END,)):
        text, source = ([START], prompt) if self.has_encoder else (list(prompt), None)
        start = len(text)
        while len(text) < start + count and not (len(text) > start and text[-1] in ends):
            text.append(int(self.logits(text, source)[-1].argmax()))
        return text[start:]

    def save(self, path, **weights):
        inputs, outputs, body = self._parts()
        return _save(f"g ({', '.join(inputs)}) => ({', '.join(outputs)}) {{ {body} }}", path, weights)

    def save_merged(self, path):
        inputs, outputs, later = self._parts(stand_ins=True)
        first = replace(self, cache="given")._parts()[2]
        names = [output.rpartition(" ")[2] for output in outputs]
        signature = f"() => ({', '.join(outputs)})"
        choice = f"If(use_cache_branch) <then_branch = a {signature} {{ {later} }}, else_branch = b {signature} {{ {first} }}>"
        inputs += [
            "bool[1] use_cache_branch",
            *[f"float[batch,source,{WIDTH}] encoder_hidden_states"] * self.has_encoder,
        ]
        return _save(f"g ({', '.join(inputs)}) => ({', '.join(outputs)}) {{ [choose] {', '.join(names)} = {choice} }}", path, {})  # fmt: skip

    def _parts(self, stand_ins=False):
        has_past, is_fused = self.cache in ("concat", "fused"), self.cache == "fused"
        inputs, nodes = [f"int64[{self.tokens}] input_ids"], []
        rows = "1" if self.keeps == "last" else "seq" if self.keeps == "all" else "kept"
        outputs = [f"float[batch,{rows},{VOCABULARY}] logits"]

        def node(name, operation, output=None):
            nodes.append(f'["/model/{name}"] {output or quoted(name)} = {operation}')
            return output or quoted(name)

        def quoted(name):
            return f'"/model/{name}/output"'

        def state(name, before, after, *, is_output=True):
            names = f'"{self.past.format(name)}"', f'"{self.present.format(name)}"'
            inputs.extend([f"float[batch,{before}] {names[0]}"] * has_past)
            outputs.extend([f"float[batch,{after}] {names[1]}"] * (self.cache != "none" and is_output))
            return names

        def heads(name, source, weight):
            split = node(
                f"{name}/Reshape", f"Reshape({node(f'{name}/MatMul', f'MatMul({source}, {weight})')}, split)"
            )
            return node(f"{name}/Transpose", f"Transpose<perm=[0,2,1,3]>({split})")

        def attention(name, q, k, v, allowed):
            scores = node(
                f"{name}/scores", f"MatMul({q}, {node(f'{name}/turn', f'Transpose<perm=[0,1,3,2]>({k})')})"
            )
            masked = node(
                f"{name}/mask", f"Where({allowed}, {node(f'{name}/scale', f'Mul({scores}, scale)')}, low)"
            )
            mixed = node(f"{name}/mix", f"MatMul({node(f'{name}/Softmax', f'Softmax({masked})')}, {v})")
            return node(
                f"{name}/join",
                f"Reshape({node(f'{name}/back', f'Transpose<perm=[0,2,1,3]>({mixed})')}, join)",
            )

        def mask_of(name, mask):
            return node(f"{name}/widen", f"Unsqueeze({node(f'{name}/Cast', f'Cast<to=9>({mask})')}, a12)")

        x = node("embed", "Gather(embedding, input_ids)")
        if not self.has_encoder:
            inputs.append("int64[batch,total] attention_mask")
        if is_fused:
            counted = node("ones", "Max(attention_mask, i1)") if self.fault == "padding" else "attention_mask"
            ends = node("ends", f"Sub({node('count', f'ReduceSum<keepdims=0>({counted}, a1)')}, i1)")
            total = node("total", f"Gather({node('shape', 'Shape(attention_mask)')}, i1)")
            lengths = f"{node('ends32', f'Cast<to=6>({ends})')}, {node('total32', f'Cast<to=6>({total})')}"
        else:
            new = node("new", f"Gather({node('shape', 'Shape(input_ids)')}, i1)")
            first_key = f'"{self.past.format("0.key")}"'
            old = node("old", f"Gather({node('cached', f'Shape({first_key})')}, i2)") if has_past else "i0"
            total = node("total", f"Add({old}, {new})")
            late, early = f"Range({old}, {total}, i1)", f"Range(i0, {new}, i1)"
            if self.has_positions:
                inputs.append(f"int64[{self.tokens}] position_ids")
            counted = (
                "position_ids"
                if self.has_positions
                else node("positions", early if self.fault == "positions" else late)
            )
            if self.fault in ("clamped", "clamped steps", "wrapped"):
                bound = node("bound", f"{'Mod' if self.fault == 'wrapped' else 'Min'}({counted}, last)")
                is_bound = node("is_bound", f"Less(i0, {old if self.fault == 'clamped steps' else 'i1'})")
                counted = node("bounded", f"Where({is_bound}, {bound}, {counted})")
            x = node("place", f"Add({x}, {node('places', f'Gather(places, {counted})')})")
            queries = node(
                "column",
                f"Unsqueeze({node('queries', early if self.fault in ('mask', 'turn') else late)}, a1)",
            )
            keys = node("keys", early if self.fault == "unread" else f"Range(i0, {total}, i1)")
            is_acausal = self.fault == "acausal" or (self.fault == "single steps" and has_past)
            allowed = node("causal", f"LessOrEqual({keys}, {total if is_acausal else queries})")
            if self.fault == "turn":
                allowed = node("or_single", f"Or({allowed}, {node('single', f'Equal({new}, i1)')})")
            if self.fault == "short memory":  # A step sees only so many tokens of its cache.
                is_near = node("near", f"Greater({keys}, {node('oldest', f'Sub({old}, last)')})")
                allowed = node("windowed", f"And({allowed}, {is_near})")
            is_unmasked = self.fault in ("unread", "padding") or (self.fault == "cached padding" and has_past)
            if not self.has_encoder and not is_unmasked:
                allowed = node("allowed", f"And({allowed}, {mask_of('padding', 'attention_mask')})")
        if self.is_hybrid:
            before, after = state("conv", f"{WIDTH},2", f"{WIDTH},2")
            window = node(
                "conv/Concat", f"Concat<axis=2>({before}, {node('conv/in', f'Transpose<perm=[0,2,1]>({x})')})"
            )
            node("conv/Slice", f"Slice({window}, last2, end, a2)", after)
            filtered = node("conv/Conv", f"Conv<group={WIDTH}>({window}, taps)")
            x = node("conv/Add", f"Add({x}, {node('conv/out', f'Transpose<perm=[0,2,1]>({filtered})')})")
            before, after = state("recurrent", f"1,{WIDTH}", f"1,{WIDTH}")
            node("sum/next", f"Add({before}, {node('sum/all', f'ReduceSum({x}, a1)')})", after)
            sums = node("sum/running", f"Add({before}, {node('sum/CumSum', f'CumSum({x}, i1)')})")
            x = node("sum/Add", f"Add({x}, {node('sum/Mul', f'Mul({sums}, tenth)')})")
        for layer in range(LAYERS):
            name, size = f"layers.{layer}/attn", "head_size" if is_fused else HEAD
            (pk, nk), (pv, nv) = (state(f"{layer}.{kind}", f"{HEADS},past,{size}", f"{HEADS},total,{size}") for kind in ("key", "value"))  # fmt: skip
            if self.fault == "swapped" and layer == 1:
                pk, pv = pv, pk
            if is_fused:
                q, k, v = (node(f"{name}/{w}/MatMul", f"MatMul({x}, w{w}{layer})") for w in "qkv")
                operator = (
                    f"com.microsoft.GroupQueryAttention<num_heads={HEADS}, kv_num_heads={HEADS}, do_rotary=1>"
                )
                mixed = quoted(f"{name}/fused")
                node(f"{name}/fused", f"{operator}({q}, {k}, {v}, {pk}, {pv}, {lengths}, cos, sin)", f"{mixed}, {nk}, {nv}")  # fmt: skip
            else:
                q, k, v = (heads(f"{name}/{w}", x, f"w{w}{layer}") for w in "qkv")
                for kind, before, fresh, after in (("k", pk, k, nk), ("v", pv, v, nv)):
                    node(f"{name}/{kind}/Concat", f"Concat<axis=2>({f'{before}, ' * has_past}{fresh})", after)
                mixed = attention(name, q, *((k, v) if self.fault == "unread" else (nk, nv)), allowed)
            x = node(f"{name}/Add", f"Add({x}, {node(f'{name}/o/MatMul', f'MatMul({mixed}, wo{layer})')})")
            name = f"layers.{layer}/mlp"
            hidden = node(
                f"{name}/Tanh", f"Tanh({node(f'{name}/up_proj/MatMul', f'MatMul({x}, up{layer})')})"
            )
            x = node(
                f"{name}/Add",
                f"Add({x}, {node(f'{name}/down_proj/MatMul', f'MatMul({hidden}, down{layer})')})",
            )
        if self.has_encoder:
            inputs.append("int64[batch,source] encoder_attention_mask")
            inputs += [f"float[batch,source,{WIDTH}] encoder_hidden_states"] * (not has_past)
            shape, crossed = f"{HEADS},source,{HEAD}", []
            for kind in ("key", "value"):
                before, after = state(f"encoder.{kind}", shape, shape, is_output=stand_ins or not has_past)
                if has_past and stand_ins:
                    node(f"cross/{kind}/nothing", f"Slice({before}, a0, a0, a0)", after)
                made = not has_past and heads(f"cross/{kind}", "encoder_hidden_states", f"w{kind[0]}x")
                crossed.append(node(f"cross/{kind}/keep", f"Identity({made})", after) if made else before)
            heard = "encoder_attention_mask"
            heard = node("ones", f"Max({heard}, i1)") if self.fault == "padding" else heard
            mixed = attention("cross", heads("cross/q", x, "wqx"), *crossed, mask_of("source", heard))
            x = node("cross/Add", f"Add({x}, {node('cross/o/MatMul', f'MatMul({mixed}, wox)')})")
        if self.keeps != "all":
            inputs += ["int64 num_logits_to_keep"] * (self.keeps == "asked")
            count = "num_logits_to_keep" if self.keeps == "asked" else "i1"
            start = node("from", f"Unsqueeze({node('negate', f'Neg({count})')}, a0)")
            x = node("keep", f"Slice({x}, {start}, end, a1)")
        node("lm_head/MatMul", f"MatMul({x}, head)", "logits")
        return inputs, outputs, "\n".join(nodes)


def _attend(x, source, layer, *, is_causal=False, is_rotary=False):
    q, k, v = ((rows @ W[f"w{w}{layer}"]).reshape(-1, HEADS, HEAD).swapaxes(0, 1) for w, rows in zip("qkv", (x, source, source), strict=True))  # fmt: skip
    if is_rotary:
        turned = ((side[..., : HEAD // 2] + 1j * side[..., HEAD // 2 :]) * np.exp(1j * _ANGLES[: len(x)]) for side in (q, k))  # fmt: skip
        q, k = (np.concatenate([side.real, side.imag], -1) for side in turned)
    scores = q @ k.swapaxes(1, 2) / 4
    weights = np.exp(scores - scores.max(-1, keepdims=True)) * (np.tri(len(x)) if is_causal else 1)
    return ((weights / weights.sum(-1, keepdims=True)) @ v).swapaxes(0, 1).reshape(-1, WIDTH) @ W[
        f"wo{layer}"
    ]


def _save(source, path, weights):
    used = {
        name: value
        for name, value in (W | CONSTANTS | weights).items()
        if re.search(rf"[( ]{name}[,)]", source)
    }
    return save(source, str(path), domains=("com.microsoft",), **used)


def save_encoder(path):
    source = f"""g (int64[batch,source] input_ids, int64[batch,source] attention_mask) => (float[batch,source,{WIDTH}] last_hidden_state) {{
        shape = Shape(input_ids) length = Gather(shape, i1) order = Range(i0, length, i1) placed = Gather(places, order)
        embedded = Gather(embedding, input_ids) ["/encoder/Add"] summed = Add(embedded, placed)
        last_hidden_state = Tanh(summed) }}"""
    return _save(source, path, {})


def save_settings(folder, **generation):
    """Write a tokenizer of whole words, and a generation_config.json."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    model = tokenizers.models.WordLevel({word: number for number, word in enumerate(WORDS)}, "<pad>")
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(f"{folder}/tokenizer.json")
    settings = {"eos_token_id": END, "decoder_start_token_id": START, **generation}
    Path(folder, "generation_config.json").write_text(json.dumps(settings))


def ids_of(words):
    return [WORDS.index(word) for word in words.split()]


SEQ2SEQ = Decoder(has_encoder=True, has_positions=False)
CONVENTIONS = {
    "optimum": Decoder(),
    "no positions": Decoder(has_positions=False),
    "genai": Decoder("fused"),
    "genai, last logits": Decoder("fused", keeps="last"),
    "genai, asked logits": Decoder("fused", keeps="asked"),
    "hybrid": Decoder("fused", is_hybrid=True, keeps="asked"),
    "hybrid with positions": Decoder(is_hybrid=True),
    "no cache": Decoder("none"),
    "one at a time": Decoder(tokens="1,1"),
    "odd names": Decoder(past="memory_{}", present="kept/{}.x"),
    "merged": Decoder(),
    "paired": Decoder(),
    "encoder, merged": SEQ2SEQ,
    "encoder, paired": SEQ2SEQ,
    "encoder, no cache": replace(SEQ2SEQ, cache="none"),
}


def export(convention="optimum", folder="export", *, fault="", **generation):
    """Write the model as that exporter would, and return its folder and its decoder."""
    decoder = replace(CONVENTIONS[convention], fault=fault)
    save_settings(folder, **generation)
    if decoder.is_hybrid:  # No glance at its graph tells the width of the attention.
        Path(folder, "config.json").write_text(json.dumps({"head_dim": HEAD}))
    if decoder.has_encoder:
        save_encoder(f"{folder}/encoder_model.onnx")
    if "merged" in convention:
        decoder.save_merged(f"{folder}/decoder_model_merged.onnx")
    elif "paired" in convention:
        replace(decoder, cache="given").save(f"{folder}/decoder_model.onnx")
        decoder.save(f"{folder}/decoder_with_past_model.onnx")
    else:
        decoder.save(f"{folder}/{'decoder_model' if decoder.has_encoder else 'model'}.onnx")
    return folder, decoder
