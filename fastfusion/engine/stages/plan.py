"""The records through which Python tells the driver what to do, and where."""

from typing import NamedTuple

SLACK = 1e-6  # how far outside [0, 1] a support may lie and still count as rounding
MANY_CLASSES = 32  # from here on, rules that allow it take lanes across classes wherever rows are contiguous
MOST_DIRECT_MEMBERS = 32  # that a kernel may read side by side, straight from memory
LOWEST_LOG = -1e300  # that a finite logit is given, to base 2, so that a sum of such logarithms is finite too

SUPPORTS, NORMALISED, LABELS, LOGARITHMS, TOP = range(5)
FILL_ZERO, FILL_ONE, FILL_MEAN = range(3)
# What a rule takes from logits: their softmax; its logarithm; that, up to a constant in each row; or any values
# in the same order.
TAKES_SUPPORTS, TAKES_LOGS, TAKES_RELATIVE_LOGS, TAKES_ORDER = range(4)
# What a stage reports. Those of several tiles are combined by `|`.
CLEAN, SUSPECT, BAD_VALUE = 0, 1, 2
SOME_ABSENT = SUSPECT


class Plan(NamedTuple):
    driver: int
    scratch_bytes: int
    members: int
    classes: int
    width: int  # values that each member gives: `classes`, or 1 for a binary score
    itemsize: int
    # The shape of a block of tiles, in vectors.
    across_classes: int
    columns: int
    stride: int
    loaded: int  # columns per call of the loader
    piece: int  # columns per call of the rule, few enough to stay in the first-level cache
    depth: int  # tiles in a block
    direct_depth: int  # the same, while the direct kernel does the work
    pitch: int  # from one tile to the next
    at_fused: int
    at_exponents: int
    at_logs: int
    at_anchors: int
    at_coming: int
    at_has_masks: int
    at_partial_sums: int
    at_masks: int
    at_kept_logits: int
    at_supports: int
    at_spare: int
    at_results: int
    results: int  # values that the sink writes for each sample
    # Addresses of compiled functions, or 0. `decode` and `finish` point at lists of them, which end in 0.
    direct: int  # tries to do the work of all from `load` to `rule` at once; see `Recipe.from_planes`
    after_direct: int
    load: int
    decode: int
    repair: int
    sort: int
    rule: int
    finish: int
    store: int
    # Addresses of parameters.
    weights: int
    numbers: int
    doubles: int
    indices: int
    by_class: int
    by_class_rows: int
    scales: int  # float64: what turns each member's logits into log2; then 1 / the result's temperature
    double_scales: int  # twice the members', in the working precision
    costs: int  # float64 (c, c), or (c,) if `cost_rows` is 1
    cost_rows: int
    parts: int  # the plans of a composite rule's parts
    # Switches.
    ahead: int  # how far the loader prefetches, in its own unit
    fetches_later: int  # whether it leaves that to `fetch_coming`
    takes: int
    margins: int  # whether a binary score is a margin
    is_softmax: int  # whether a row of logits shares one softmax, and does not have a sigmoid each
    keeps_logits: int  # whether decoding keeps a copy of them, for `underflow.recover`
    blank_is_even: int  # whether a row of -inf is uniform, and not absent
    fill: int  # what stands in for an absent member's supports
    rescale: int  # whether weights are relative, and so are renewed for the members present
    scaled: int
    output: int
    normalises: int
    wants_logs: int
    min_members: int
    sums_by_lanes: int  # whether a result is added up in the order that lanes across classes give


class Route(NamedTuple):
    """Where the samples lie and where their results go. A `RoutePart` for each array or plane follows it in memory.

    Samples come in runs, as an image's pixels do. Steps count values, not bytes.
    """

    run: int  # samples in each
    parts: int
    size: int  # consecutive values that a part holds for one sample
    out: int
    out_step: int
    out_run_step: int
    out_class_step: int
    streams: int  # whether full vectors of results are aligned, and so many that they should go past the cache


class RoutePart(NamedTuple):
    address: int
    step: int
    run_step: int


ROUTE_WORDS, PART_WORDS = len(Route._fields), len(RoutePart._fields)
