"""Run the `LogitsProcessor` of docs/deep-ensemble.md, and check each of its steps against PyTorch in float64.

    pip install torch transformers
    python docs/examples/language_models.py

The two models share a vocabulary of 50,257 tokens. They are downloaded on first use, about 900 MB in all.
"""

import re
from pathlib import Path

import torch

import fastfusion as ff

PAGE = Path(__file__).resolve().parents[1] / "deep-ensemble.md"


def main():
    page = {"ff": ff}
    exec(re.search(r"```python\n(from transformers.*?)```", PAGE.read_text("utf-8"), re.DOTALL)[1], page)
    large, small, prompt = page["large"], page["small"], page["prompt"]
    for weights in [1.0, 0.0], [0.5, 0.5], [1.5, -0.5]:
        output = large.generate(
            **prompt,
            logits_processor=[page["Fusion"](small, weights)],
            max_new_tokens=20,
            no_repeat_ngram_size=2,
            output_scores=True,
            output_logits=True,
            return_dict_in_generate=True,
        )
        fused, tokens = torch.cat(output.scores), output.sequences
        with torch.no_grad():
            others = small(tokens).logits[0, prompt.input_ids.shape[1] - 1 : -1]
        exact = weights[0] * torch.cat(output.logits).double() + weights[1] * others.double()
        exact = exact.masked_fill(fused.isinf(), -torch.inf).softmax(-1)
        print(f"{weights}: {page['tokenizer'].decode(tokens[0])!r}")
        print(
            f"  largest error of a probability {(fused.exp() - exact).abs().max():.0e}; the same token at "
            f"{(fused.argmax(1) == exact.argmax(1)).sum()} of {len(exact)} steps; {fused.isinf().sum()} tokens banned"
        )


if __name__ == "__main__":
    main()
