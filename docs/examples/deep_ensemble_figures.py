"""Print the table of docs/deep-ensemble.md and draw its picture, from the page's own code."""

import argparse
import re
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from sklearn.metrics import log_loss

FOLDER = Path(__file__).resolve().parent


def run_page():
    """The names that the page defines, up to its section on images."""
    text, names = (FOLDER.parent / "deep-ensemble.md").read_text("utf-8").partition("## Images")[0], {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), names)
    return names


def print_table(page):
    inputs, truth = page["X"][page["test"]], page["y"][page["test"]].numpy()
    results = {
        "One network, on average": [member.softmax(1) for member in page["logits"](inputs)],
        "The mean of five": [page["probabilities"]],
        "The mean, calibrated": [page["calibrated"]],
    }
    for name, tensors in results.items():
        each = [tensor.numpy() for tensor in tensors]
        figures = np.mean([[np.mean(p.argmax(1) == truth), p.max(1).mean(), log_loss(truth, p)] for p in each], axis=0)
        print(f"| {name} | " + " | ".join(f"{figure:.2f}" for figure in figures) + " |")
    student = page["student"](inputs).softmax(1).numpy()
    print(f"The student's log loss is {log_loss(truth, student):.2f}.")


def draw(page, path):
    figure = Figure((6.4, 2.6), layout="constrained")
    ax, samples = figure.subplots(), [page["familiar"].numpy(), page["strange"].numpy()]
    shares = [np.full(len(values), 1 / len(values)) for values in samples]
    labels = ["0 to 7, which the networks learned", "8 and 9, which they never saw"]
    ax.hist(samples, np.arange(0, max(map(max, samples)) + 0.1, 0.1), weights=shares, label=labels)
    ax.set(xlabel="Epistemic uncertainty, in nats", ylabel="Share of the digits")
    ax.yaxis.set_major_formatter(PercentFormatter(1, 0))
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False)
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, default=FOLDER / "uncertainty.png", help="where to save the picture")
    path, page = parser.parse_args().plot, run_page()
    print_table(page)
    draw(page, path)


if __name__ == "__main__":
    main()
