"""`fastfusion rules`: what `--rule`, `--combiner` and `--param` accept."""

from __future__ import annotations

import inspect
import re
import shutil
import textwrap
from argparse import Namespace
from collections.abc import Callable, Mapping

from fastfusion.cli.catalogue import parameters_of
from fastfusion.cli.console import Console
from fastfusion.models.names import combiner_names, known_name, plain_name
from fastfusion.rules import RULES

_PYTHON_ONLY_SECTIONS = re.compile(r"\n(Other Parameters|Attributes|Returns|Examples)\n-+\n.*", re.DOTALL)


def run(arguments: Namespace, console: Console) -> None:
    kinds = combiner_names().values()
    groups: dict[str, Mapping[str, Callable]] = {
        "Rules, for `fastfusion fuse --rule NAME`": {name: rule.function for name, rule in RULES.items()},
        "Combiners, for `fastfusion fit --combiner NAME`": {plain_name(x.kind.__name__): x.kind for x in kinds},
    }
    if arguments.name is not None:
        name = known_name(arguments.name)
        found = [group[name] for group in groups.values() if name in group] or [combiner_names()[name].kind]
        print("\n\n".join(_description(name, target) for target in found))
        return
    width = max(min(shutil.get_terminal_size().columns, 120), 60)
    indent = " " * (max(len(name) for group in groups.values() for name in group) + 4)
    for title, group in groups.items():
        print(f"{title}:")
        for name, target in group.items():
            summary = (inspect.getdoc(target) or "").partition("\n")[0]
            print(
                textwrap.fill(summary, width, initial_indent=f"  {name}".ljust(len(indent)), subsequent_indent=indent)
            )
            if usage := _usage(target):
                print(textwrap.fill(f"--param {usage}", width, initial_indent=indent, subsequent_indent=indent))
        print()
    print("Every rule also takes --param normalize=true or false, and with --logits --param temperature=VALUE.")
    print("A wrapper takes --param combiner=NAME, and that one's parameters. For more, run `fastfusion rules NAME`.")


def _usage(target: Callable) -> str:
    """The parameters, with the optional ones and their defaults in brackets."""
    return " ".join(
        f"{p.name}=VALUE" if p.default is p.empty else f"[{p.name}={str(p.default).lower()}]"
        for p in parameters_of(target)
        if p.name not in ("normalize", "temperature", "min_members")
    )


def _description(name: str, target: Callable) -> str:
    text = _PYTHON_ONLY_SECTIONS.sub("", inspect.getdoc(target) or "").strip()
    if "measure=VALUE" in _usage(target):
        text += "\n\nGive the measure as one density a member (measure=0.3,0.4,0.5), or as its table of 2^L values."
    kind = " (a combiner)" if inspect.isclass(target) else ""
    return f"{name}{kind} {_usage(target)}".rstrip() + "\n\n" + textwrap.indent(text, "  ")
