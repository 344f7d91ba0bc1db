"""The commands and their options."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import NoReturn

from fastfusion._version import __version__
from fastfusion.errors import printable
from fastfusion.input_kinds import INPUT_KINDS

_EXAMPLES = """\
examples:
  fastfusion fuse a.csv b.csv c.csv --rule median -o blend.csv
  fastfusion compare held_out/*.csv --truth label
  fastfusion fit held_out/*.csv --truth label -o blend.ffm
  fastfusion fuse test/*.csv --model blend.ffm --predict -o blend.parquet
"""
_LAYOUTS = {
    "--logits": "logits, which get a softmax, or in one column a sigmoid",
    "--multilabel": "a score for each label, of which a sample may have several",
    "--percent": "scores from 0 to 100, without a percent sign",
    "--wide": "in one file, a column of positive-class scores for each member",
    "--votes": "hard labels",
    "--confidence": "a label and its probability; the other classes share the rest",
    "--ranks": "single scores on any scale, which are replaced by their ranks",
    "--clip": "scores that stray outside 0 to 1, and are clipped",
}
_METRICS = "log_loss, error, brier, ece, roc_auc, average_precision, balanced_accuracy, f1 or matthews_corrcoef"
_VALUES = "A value is a number, a word, a list such as 1,2,3, JSON, or the path of a .npy file."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message))


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="fastfusion",
        description="Fuse the outputs of an ensemble of classifiers.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"fastfusion {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        # No abbreviations: a script that relied on one would break when an option is added.
        return commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.", allow_abbrev=False
        )

    command("demo", "fit, judge and time the rules on the outputs of seven real classifiers")
    rules = command("rules", "list the rules and combiners, with their parameters")
    rules.add_argument("name", nargs="?", metavar="NAME", help="describe this rule or combiner in full")

    warmup = command("warmup", "compile the kernels into the cache, as when building an image")
    warmup.add_argument("rules", nargs="*", metavar="NAME", help="only these rules or combiners")
    precisions = ["float32", "float64", "float16", "bfloat16"]
    warmup.add_argument("--dtype", choices=precisions, action="append", help="only this precision")
    warmup.add_argument("--input", choices=list(INPUT_KINDS), action="append", help="only this kind of input")
    _add_quiet(warmup)

    fuse = command("fuse", "fuse files by a rule or a fitted model")
    how = fuse.add_mutually_exclusive_group(required=True)
    how.add_argument("--rule", metavar="NAME", help="mean, median, product, ...: see `fastfusion rules`")
    how.add_argument("--model", metavar="PATH", help="a file saved by `fastfusion fit`")
    _add_parameters(fuse, "the rule")
    fuse.add_argument(
        "-o", "--output", metavar="OUT", help=".csv, .tsv, .jsonl, .gz, .parquet or .npy (default: the standard output)"
    )
    fuse.add_argument("--format", choices=["csv", "tsv", "jsonl"], help="for the standard output (default: csv)")
    fuse.add_argument("--verbatim", action="store_true", help="put no ' before text that a spreadsheet would run")
    fuse.add_argument("--predict", action="store_true", help="add a column with the predicted class")
    _add_reading(fuse, needs_truth=False)

    fit = command("fit", "fit a combiner to held-out outputs and save it")
    what = fit.add_mutually_exclusive_group()
    what.add_argument("--combiner", metavar="NAME", help="see `fastfusion rules` (default: auto_fusion)")
    what.add_argument("--resume", metavar="MODEL", help="go on learning with a saved model, such as an adaptive one")
    fit.add_argument("--max-members", type=_at_least(1), metavar="K", help="keep only the K most useful members")
    _add_parameters(fit, "the combiner")
    fit.add_argument("-o", "--output", metavar="PATH", required=True, help="where to save the model")
    _add_learning(fit)
    for parser_with_model in (fuse, fit):
        meaning = "files with names that the model does not know are its members, in order"
        parser_with_model.add_argument("--by-order", action="store_true", help=meaning)
    _add_reading(fit, needs_truth=True)

    compare = command("compare", "rank the rules and combiners by cross-validation")
    compare.add_argument("--all", action="store_true", help="print every row, and not only the main ones")
    compare.add_argument("--json", action="store_true", help="print JSON in place of the table")
    compare.add_argument("--plot", metavar="OUT.png", help="also draw the comparison (needs the plot extra)")
    compare.add_argument("--cv", type=_at_least(2), default=5, metavar="K", help="folds (default: %(default)s)")
    _add_learning(compare)
    _add_reading(compare, needs_truth=True)

    export = command("export", "write a fitted model as an ONNX graph (needs the onnx extra)")
    export.add_argument("model", metavar="MODEL", help="a file saved by `fastfusion fit`")
    export.add_argument("-o", "--output", metavar="OUT.onnx", required=True, help="where to write the graph")
    export.add_argument("--dtype", choices=precisions[:2], default="float32", help="default: %(default)s")
    _add_quiet(export)
    return parser


def _add_parameters(parser: argparse.ArgumentParser, owner: str) -> None:
    parser.add_argument(
        "--param", action="append", default=[], metavar="KEY=VALUE", help=f"a parameter of {owner}. {_VALUES}"
    )


def _add_learning(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--metric", metavar="NAME", help=f"what to judge by: {_METRICS}")
    parser.add_argument("--groups", metavar="COLUMN", help="keep the rows of one group, such as a patient, in one fold")
    parser.add_argument("--weights", metavar="COLUMN", help="how much each row counts")
    parser.add_argument("--time", metavar="COLUMN", help="make folds that learn only from earlier rows")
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
        "files",
        nargs="+",
        metavar="FILE",
        help="for each member CSV, TSV, JSON, Parquet, .xlsx, .npy, .npz or a folder of parts; or one (n, L, c) array",
    )
    parser.add_argument(
        "--truth",
        metavar="FILE_OR_COLUMN",
        required=needs_truth,
        help="the true labels: a column of the files, another file, or FILE:COLUMN"
        + ("" if needs_truth else "; the error rate is then reported"),
    )
    parser.add_argument(
        "--nan-policy", choices=["raise", "omit"], help="with omit, an empty cell or a missing id is an absent member"
    )
    parser.add_argument("--threads", type=_at_least(1), metavar="N", help="default: one for each core, up to 8")
    _add_quiet(parser)
    group = parser.add_argument_group("what the files hold, if not a probability for each class")
    for flag, meaning in _LAYOUTS.items():
        group.add_argument(flag, action="store_true", help=meaning)
    group.add_argument("--positive", metavar="CLASS", help="there are two classes, and the result is this one's score")
    group.add_argument("--class-axis", type=int, metavar="N", help="arrays of images, with the classes on this axis")
    group = parser.add_argument_group("where a file is ambiguous", "A COLUMN is a name, or a position such as '#1'.")
    group.add_argument("--id", action="append", default=[], metavar="COLUMN", help="match the rows by these columns")
    group.add_argument("--ignore", action="append", default=[], metavar="COLUMN", help="leave this column out")
    group.add_argument("--scores", action="append", default=[], metavar="COLUMN", help="fuse only the columns so named")
    group.add_argument("--by-position", action="store_true", help="match the classes by order, not by name")
    group.add_argument(
        "--header", action=argparse.BooleanOptionalAction, help="whether a first row of numbers names the classes"
    )
    group.add_argument(
        "--skip-lines", type=_at_least(0), default=0, metavar="N", help="lines above each member's table"
    )
    group.add_argument("--delimiter", type=_delimiter, metavar="CHAR", help="the separator, or the word tab or space")
    group.add_argument("--encoding", metavar="NAME", help="such as cp1251 or shift_jis")
    group.add_argument(
        "--no-sanity-check", dest="sanity_check", action="store_false", help="go on where the files only look wrong"
    )


def _at_least(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not text.isdecimal() or len(text) > 18 or int(text) < least:
            raise argparse.ArgumentTypeError(f"expected a whole number of at least {least}, not {text[:30]!r}")
        return int(text)

    return whole_number


def _delimiter(text: str) -> str:
    return {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
