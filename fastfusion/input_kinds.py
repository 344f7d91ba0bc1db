"""What each value of the keyword `input` means. Other code asks these records, and never compares the strings."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

Input: TypeAlias = Literal["probabilities", "logits", "multilabel", "multilabel_logits", "binary", "binary_logits"]


class InputKind(NamedTuple):
    name: Input
    link: Literal["identity", "softmax", "sigmoid"]  # what turns the values into supports
    is_binary: bool  # each member gives one score, which stands for two classes
    is_exclusive: bool  # a sample has exactly one class, so a result may be normalised across the classes

    @property
    def is_logits(self) -> bool:
        return self.link != "identity"

    @property
    def is_distribution(self) -> bool:
        """Whether a member's values are meant to sum to 1 as they are."""
        return self.is_exclusive and not (self.is_binary or self.is_logits)


INPUT_KINDS: dict[str, InputKind] = {
    kind.name: kind
    for kind in (
        InputKind("probabilities", "identity", is_binary=False, is_exclusive=True),
        InputKind("logits", "softmax", is_binary=False, is_exclusive=True),
        InputKind("multilabel", "identity", is_binary=False, is_exclusive=False),
        InputKind("multilabel_logits", "sigmoid", is_binary=False, is_exclusive=False),
        InputKind("binary", "identity", is_binary=True, is_exclusive=True),
        InputKind("binary_logits", "sigmoid", is_binary=True, is_exclusive=True),
    )
}
