"""Saves that go wrong. Usage: python saving.py FUNCTION PATH [ARGUMENT...]"""

import errno
import importlib
import os
import resource
import signal
import sys

import numpy as np

import fastfusion as ff

MODEL = ff.FixedRule("weighted_average", weights=np.ones((5, 40, 40)))


def killed(path, step):
    """Die at one step of the save, as under `kill -9`."""
    owner = np.lib.format if step == "write_array" else os
    setattr(owner, step, lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL))
    MODEL.save(path)


def out_of_space(path):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    importlib.import_module("fastfusion.formats.model_files")  # while Python may still write its bytecode
    for limit in 10, 1000, 60_000:
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
        try:
            MODEL.save(path)
        except OSError as error:
            assert error.errno == errno.EFBIG
        else:
            raise AssertionError("the save reported no failure")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
