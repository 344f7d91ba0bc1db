"""Fuse the next-token logits of two language models, and check the result against PyTorch in float64.

    pip install torch transformers
    python docs/examples/language_models.py

The two models share a vocabulary of 50,257 tokens. They are downloaded on first use, about 900 MB in all.
"""

import timeit

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import fastfusion as ff

MODELS = ("distilbert/distilgpt2", "openai-community/gpt2")
TEXT = (
    "Two forecasters seldom make the same mistake on the same day. One trusts the barometer, and the other "
    "watches the clouds. A farmer who listens to both of them will be right more often than a farmer who listens to"
)
# What one would write in PyTorch, given the type to compute in.
PEERS = {
    ff.mean: lambda members, dtype: torch.stack(members).softmax(-1, dtype=dtype).mean(0),
    ff.product: lambda members, dtype: torch.stack(members).sum(0, dtype=dtype).softmax(-1),
}


def microseconds(function, *arguments, **keywords):
    return min(timeit.repeat(lambda: function(*arguments, **keywords), number=50, repeat=15)) / 50 * 1e6


def report(logits):
    print("| Logits | Rule | Largest relative error | Same top token | One token, µs | PyTorch, µs |")
    print("|---|---|---|---|---|---|")
    for dtype in (torch.float32, torch.bfloat16):
        members = [member.to(dtype) for member in logits]
        last = [member[-1:] for member in members]
        for rule, peer in PEERS.items():
            fused, exact = rule(members, input="logits"), peer(members, torch.float64).numpy()
            normal = exact >= np.finfo(np.float32).tiny
            error = np.max(abs(fused - exact)[normal] / exact[normal])
            same = np.sum(fused.argmax(1) == exact.argmax(1))
            ours, theirs = microseconds(rule, last, input="logits"), microseconds(peer, last, torch.float32)
            name = str(dtype).removeprefix("torch.")
            print(f"| {name} | {rule.__name__} | {error:.1e} | {same} of {len(exact)} | {ours:.0f} | {theirs:.0f} |")


def main():
    tokenizer = AutoTokenizer.from_pretrained(MODELS[0])
    tokens = tokenizer(TEXT, return_tensors="pt").input_ids
    with torch.no_grad():
        logits = [AutoModelForCausalLM.from_pretrained(name)(tokens).logits[0] for name in MODELS]

    model = ff.FixedRule("mean", input="logits")
    best, probabilities = model.predict_top_k([member[-1:] for member in logits], 3)
    for token, probability in zip(best[0], probabilities[0], strict=True):
        print(f"...who listens to{tokenizer.decode(token)}: {probability:.3f}")
    report(logits)


if __name__ == "__main__":
    main()
