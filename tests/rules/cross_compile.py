"""The kernels, handed to LLVM's AArch64 back end. Nothing is run.

Each is taken from the cache, where it lies as LLVM code too, so Numba compiles nothing a second time. These tests are
started in processes of their own, since LLVM aborts on what it cannot compile.
"""

import gc
import re

import llvmlite.binding as llvm
import pytest

import fastfusion as ff
from fastfusion.engine.runtime import cache
from fastfusion.engine.runtime.compiler import Entry, Kernel, vector_bytes
from fastfusion.inputs.arrays import FLOAT32, FLOAT64

TRIPLE = "aarch64-unknown-linux-gnu"


def kernels():
    """Found as live objects, so that a new one needs no entry in any list."""
    return [each for each in gc.get_objects() if type(each) in (Kernel, Entry)]


def assembly_of_those_loaded():
    llvm.initialize_all_targets(), llvm.initialize_all_asmprinters()
    try:
        machine = llvm.Target.from_triple(TRIPLE).create_target_machine(features="+neon")
    except RuntimeError:
        pytest.skip("this build of llvmlite has no AArch64 back end")
    listings = []
    for key in {each._key(variant) for each in kernels() for variant in each._loaded}:
        _, _, (_, bitcode) = cache.load(*key)[0]
        module = llvm.parse_bitcode(bitcode, llvm.create_context())
        assert not [each.name for each in module.functions if each.name.startswith("llvm.x86.")], key
        module.triple, module.data_layout = TRIPLE, str(machine.target_data)
        listings.append(machine.emit_assembly(module))
        assert re.search(r"\bret\b", listings[-1]), key
        # The JIT links no compiler runtime, so a helper such as __extendhfsf2 would be missing.
        assert not re.findall(r"\bbl?\s+__(?:extend|trunc|gnu_|\w+ti3)\w*", listings[-1]), key
    assert len(listings) > len(ff.rules.RULES)
    return "".join(listings)


def test_every_kernel():
    """At this processor's vector size."""
    for name in ff.__all__:
        getattr(ff, name)
    ff.warmup()  # makes those that depend on a parameter or a type of storage
    for each in kernels():
        if type(each) is Entry:
            each.function()
        elif not each._loaded:
            each.address(FLOAT32), each.address(FLOAT64)
    assert re.search(r"fmla\s+v\d+\.4s", assembly_of_those_loaded())


@pytest.mark.skipif(vector_bytes() != 32, reason="the other test has ARM's vector size")
def test_the_kernels_in_use_at_arms_vector_size():
    """For after the tests on a generic processor."""
    assert re.search(r"fmla\s+v\d+\.2d", assembly_of_those_loaded())
