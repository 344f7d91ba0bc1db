"""Names for what users pass and get."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

Name: TypeAlias = Hashable  # of a member or a class
Member: TypeAlias = ArrayLike | None  # frames, tensors and Dask arrays all have `__array__`
Profiles: TypeAlias = ArrayLike | Sequence[Member] | Mapping[Any, Member]
Labels: TypeAlias = ArrayLike | Sequence[Name]
# An array, a frame or a Dask array, as the input was. A union would make every caller narrow it.
Fused: TypeAlias = Any

Results: TypeAlias = np.ndarray | tuple[np.ndarray, ...]  # each with the samples on its first axes
NanPolicy: TypeAlias = Literal["raise", "omit"]
