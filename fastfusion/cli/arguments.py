"""The commands and their options."""

from __future__ import annotations

import argparse
from collections.abc import Callable

from fastfusion._version import __version__

_EXAMPLES = """\
examples:
  fastfusion fuse a.csv b.csv c.csv --rule median -o blend.csv
  fastfusion compare held_out/*.csv --truth label
  fastfusion fit held_out/*.csv --truth label -o blend.ffm
  fastfusion fuse test/*.csv --model blend.ffm --predict -o blend.parquet
"""
_VALUES = "A value is a number, a word, a list such as 1,2,3, JSON, or the path of a .npy file."


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fastfusion",
        description="Fuse the outputs of an ensemble of classifiers.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"fastfusion {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        # No abbreviations: a script that relied on one would break when an option is added.
        return commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.", allow_abbrev=False)

    command("demo", "fit and time every rule on the outputs of seven real classifiers")
    rules = command("rules", "list the rules and combiners, with their parameters")
    rules.add_argument("name", nargs="?", metavar="NAME", help="describe this rule or combiner in full")

    warmup = command("warmup", "compile the kernels into the cache, as when building an image")
    warmup.add_argument("rules", nargs="*", metavar="RULE", help="only these rules")
    warmup.add_argument("--dtype", choices=["float32", "float64"], action="append", help="only this precision")
    _add_quiet(warmup)

    fuse = command("fuse", "fuse files by a rule or a fitted model")
    how = fuse.add_mutually_exclusive_group(required=True)
    how.add_argument("--rule", metavar="NAME", help="mean, median, product, ...: see `fastfusion rules`")
    how.add_argument("--model", metavar="PATH", help="a file saved by `fastfusion fit`")
    _add_parameters(fuse, "the rule")
    fuse.add_argument(
        "-o", "--output", metavar="OUT", help=".csv, .tsv, .csv.gz, .parquet or .npy (default: CSV on standard output)"
    )
    fuse.add_argument("--predict", action="store_true", help="add a column with the predicted class")
    _add_reading(fuse, needs_truth=False)

    fit = command("fit", "fit a combiner to held-out outputs and save it")
    fit.add_argument(
        "--combiner", metavar="NAME", default="auto_fusion", help="see `fastfusion rules` (default: %(default)s)"
    )
    _add_parameters(fit, "the combiner")
    fit.add_argument("-o", "--output", metavar="PATH", required=True, help="where to save the model")
    _add_sample(fit)
    _add_reading(fit, needs_truth=True)

    compare = command("compare", "rank the rules and combiners by cross-validation")
    compare.add_argument("--json", action="store_true", help="print JSON in place of the table")
    compare.add_argument("--plot", metavar="OUT.png", help="also draw the comparison (needs the plot extra)")
    compare.add_argument("--cv", type=_at_least(2), default=5, metavar="K", help="folds (default: %(default)s)")
    _add_sample(compare)
    _add_reading(compare, needs_truth=True)
    return parser


def _add_parameters(parser: argparse.ArgumentParser, owner: str) -> None:
    parser.add_argument(
        "--param", action="append", default=[], metavar="KEY=VALUE", help=f"a parameter of {owner}. {_VALUES}"
    )


def _add_sample(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--sample",
        type=_at_least(2),
        metavar="ROWS",
        help="the most rows to hold in memory (default: 100,000 or fewer)",
    )


def _add_quiet(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-q", "--quiet", action="store_true", help="show only warnings and errors")


def _add_reading(parser: argparse.ArgumentParser, needs_truth: bool) -> None:
    parser.add_argument(
        "files", nargs="+", metavar="FILE", help="one CSV, TSV, Parquet or .npy file per member, or one (n, L, c) .npy"
    )
    parser.add_argument(
        "--truth",
        metavar="FILE_OR_COLUMN",
        required=needs_truth,
        help="the true labels: a column of the files, another file, or FILE:COLUMN"
        + ("" if needs_truth else "; the error rate is then reported"),
    )
    parser.add_argument(
        "--logits", action="store_true", help="convert each member by softmax, or one column by sigmoid"
    )
    parser.add_argument(
        "--nan-policy", choices=["raise", "omit"], help="with omit, an empty cell or a missing id is an absent member"
    )
    parser.add_argument("--threads", type=_at_least(1), metavar="N", help="default: one for each core, up to 8")
    _add_quiet(parser)
    group = parser.add_argument_group("where a file is ambiguous", "A COLUMN is a name, or a position such as '#1'.")
    group.add_argument("--id", metavar="COLUMN", help="match the rows by this column")
    group.add_argument("--ignore", action="append", default=[], metavar="COLUMN", help="leave this column out")
    group.add_argument("--scores", action="append", default=[], metavar="COLUMN", help="fuse only the columns so named")
    group.add_argument("--by-position", action="store_true", help="match the classes by order, not by name")
    group.add_argument("--percent", action="store_true", help="scores run from 0 to 100, without a percent sign")
    group.add_argument(
        "--header", action=argparse.BooleanOptionalAction, help="whether a first row of numbers names the classes"
    )
    group.add_argument(
        "--skip-lines", type=_at_least(0), default=0, metavar="N", help="lines above each member's table"
    )
    group.add_argument("--delimiter", type=_delimiter, metavar="CHAR", help="the separator, or the word tab or space")
    group.add_argument("--encoding", metavar="NAME", help="such as cp1251 or shift_jis")


def _at_least(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"expected a whole number of at least {least}, not {text!r}")
        return int(text)

    return whole_number


def _delimiter(text: str) -> str:
    return {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
