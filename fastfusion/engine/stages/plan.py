"""The record through which Python tells the driver what to do."""

from typing import NamedTuple

SLACK = 1e-6  # how far outside [0, 1] a support may lie and still count as rounding
MANY_CLASSES = 32  # from here on, rules that allow it always take lanes across classes

SUPPORTS, NORMALISED, LABELS = range(3)
FILL_ZERO, FILL_ONE, FILL_MEAN = range(3)
CLEAN, SOME_ABSENT, BAD_VALUE = range(3)


class Plan(NamedTuple):
    driver: int
    scratch_bytes: int
    members: int
    classes: int
    itemsize: int
    piece: int  # columns per call of the rule, few enough to stay in the first-level cache
    burst_bits: int  # separate members are prefetched 2^burst_bits samples at a time
    # Addresses of compiled functions. `sort` and `finish` are 0 where there is nothing to do.
    sort: int
    rule: int
    repair: int
    finish: int
    # Addresses of the rule's parameters.
    weights: int
    numbers: int
    doubles: int
    indices: int
    by_class: int
    by_class_rows: int
    output: int
    scaled: int
    fill: int  # what stands in for an absent member's supports
    rescale: int  # whether weights are relative, and so are renewed for the members present
