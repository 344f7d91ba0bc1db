"""Draw the picture in judging.md: python docs/examples/judging_figure.py docs/examples/judging.png"""

import sys

import matplotlib.pyplot as plt

import fastfusion as ff

profiles, y = ff.datasets.load_digits_ensemble()
result = ff.compare(profiles, y, ["mean", "log_pool"])
model = ff.LogPool().fit(profiles, y)

figure, axes = plt.subplots(1, 3, figsize=(14, 4.2), layout="constrained")
ff.plot.reliability({name: result.out_of_fold(name) for name in ["mean", "log_pool"]}, y, ax=axes[0])
ff.plot.pruning(ff.prune(profiles, y, "log_pool"), ax=axes[1])
ff.plot.explanation(ff.explain(model, profiles[5], background=profiles), ax=axes[2])
figure.savefig(sys.argv[1], dpi=80)
