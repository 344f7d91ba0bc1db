"""Fuse the outputs of an ensemble of classifiers, at close to memory speed."""

from importlib import resources as _resources

import lazy_loader as _lazy_loader

from fastfusion import rules as _rules  # noqa: F401  (so that no first request waits for Numba's import)
from fastfusion.migrations import open_former_modules as _open_former_modules

# The public names are listed in the stub, which has no path of its own when the package lies in a ZIP archive.
with _resources.as_file(_resources.files(__name__) / "__init__.pyi") as _stub:
    __getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, str(_stub))
__all__.remove("io")  # `from fastfusion import *` must not hide the standard library's module
_open_former_modules()
