"""A rule's function is an ordinary function: its keywords show, a wrong one is refused, and it pickles."""

import inspect
import pickle

import numpy as np
import pytest

import fastfusion as ff
from fastfusion.rules import RULES
from fastfusion.rules.declaration import Options

PROFILE = [[0.2, 0.8], [0.6, 0.4], [0.5, 0.5]]


@pytest.mark.parametrize("name", RULES)
def test_the_signature_and_the_docstring_show_every_keyword(name):
    function = getattr(ff, name)
    shown = inspect.signature(function).parameters
    assert list(shown) == ["profiles", *RULES[name].parameters, *Options.__annotations__]
    assert [keyword for keyword in shown if f"\n{keyword} : " not in function.__doc__] == []


def test_a_misspelt_or_missing_argument_is_refused():
    with pytest.raises(TypeError, match=r"mean\(\) got an unexpected keyword argument 'inptu'"):
        ff.mean(PROFILE, inptu="logits")
    with pytest.raises(TypeError, match="weights"):
        ff.weighted_average(np.array(PROFILE))


@pytest.mark.parametrize("function", [ff.mean, ff.choquet, ff.uncertainty, ff.FuzzyMeasure])
def test_a_pickle_names_only_the_public_path(function):
    pickled = pickle.dumps(function)
    assert pickle.loads(pickled) is function and b"rules" not in pickled
