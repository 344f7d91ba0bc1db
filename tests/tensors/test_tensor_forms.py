"""Every form of input with a gradient or on another device, and the refusals that arrays get."""

import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from rule_variants import NAMES
from tensor_cases import COMBINERS, C, L, assert_close, ensemble, example, fitted, hard_cases, softmax, with_absent

import fastfusion as ff
from fastfusion.rules import RULES

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::fastfusion.FusionWarning")

LOGITS, Y = ensemble()
SUPPORTS = softmax(LOGITS)
SCORES = SUPPORTS[..., 0]
MEMBERS = list(LOGITS.swapaxes(0, 1))
IMAGES = [np.moveaxis(member.reshape(2, 4, 5, C), -1, 1) for member in MEMBERS]
PAIRS = np.stack([1 - SCORES, SCORES], axis=-1)
AS_LOGITS, AS_SCORES = {"input": "logits"}, {"input": "binary"}
FORMS = {
    "one profile": (LOGITS[0], AS_LOGITS),
    "a list": (MEMBERS, AS_LOGITS),
    "a tuple": (tuple(MEMBERS), AS_LOGITS),
    "a dict": (dict(zip("abcde", MEMBERS, strict=True)), AS_LOGITS),
    "a member that is None": ([None, *MEMBERS[1:]], {**AS_LOGITS, "nan_policy": "omit"}),
    "members first": (np.stack(MEMBERS), {**AS_LOGITS, "member_axis": 0}),
    "members last": (LOGITS.swapaxes(1, 2), {**AS_LOGITS, "member_axis": -1}),
    "a list of images": (IMAGES, {**AS_LOGITS, "class_axis": 1}),
    "a stack of images": (np.stack(IMAGES), {**AS_LOGITS, "member_axis": 0, "class_axis": 2}),
    "sequences": ([member.reshape(4, 10, C) for member in MEMBERS], AS_LOGITS),
    "half precision": (LOGITS.astype(np.float16), AS_LOGITS),
    "mixed precision": ([MEMBERS[0].astype(np.float64), *MEMBERS[1:]], AS_LOGITS),
    "no samples": (LOGITS[:0], AS_LOGITS),
    "a table of scores": (SCORES, AS_SCORES),
    "one row of scores": (SCORES[0], AS_SCORES),
    "a list of scores": (list(SCORES.T), AS_SCORES),
    "one column and two": ([SCORES[:, :1], *PAIRS.swapaxes(0, 1)[1:]], AS_SCORES),
    "masks with a class axis": ([image[:, :1] for image in IMAGES], {"input": "binary_logits", "class_axis": 1}),
    "masks without one": ([image[:, 0] for image in IMAGES], {"input": "binary_logits"}),
}


def converted(profiles, convert):
    if isinstance(profiles, dict):
        return {name: converted(member, convert) for name, member in profiles.items()}
    if isinstance(profiles, list | tuple):
        return type(profiles)(converted(member, convert) for member in profiles)
    return None if profiles is None else convert(profiles)


def live(profiles):
    return converted(profiles, lambda array: torch.tensor(array).requires_grad_())


def on_meta(profiles):
    return converted(profiles, lambda array: torch.tensor(array, device="meta"))


class DeviceArray(np.ndarray):
    """NumPy in the place of CuPy, with a record of how many values each copy to the host held."""

    __module__, __cuda_array_interface__ = "cupy", None
    copies = []  # noqa: RUF012

    def get(self):
        self.copies.append(self.size)
        return np.array(self)

    def __array_function__(self, function, types, arguments, keywords):
        result = super().__array_function__(function, types, arguments, keywords)
        return np.asarray(result).view(DeviceArray) if isinstance(result, np.ndarray | np.generic) else result


@pytest.fixture
def on_device(monkeypatch):
    import array_api_compat.numpy

    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(ndarray=DeviceArray))
    monkeypatch.setattr(
        array_api_compat.numpy, "asarray", lambda x, dtype=None, device=None: np.asarray(x, dtype).view(DeviceArray)
    )
    monkeypatch.setattr("fastfusion.tensors.cupy_operations.array_namespace", lambda _: array_api_compat.numpy)
    monkeypatch.setattr("fastfusion.tensors.cupy_operations.device", lambda _: "cpu")
    DeviceArray.copies.clear()
    with np.errstate(all="ignore"):
        yield lambda profiles: converted(profiles, lambda array: np.asarray(array).view(DeviceArray))


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_what_arrays_give(form, on_device):
    profiles, keywords = FORMS[form]
    model = ff.FixedRule("owa", weights=np.arange(L), **keywords)
    calls = {
        "function": lambda given: ff.median(given, **keywords),
        "probabilities": model.predict_proba,
        "labels": model.predict,
        "top classes": lambda given: model.predict_top_k(given, 2)[0],
        "top probabilities": lambda given: model.predict_top_k(given, 2)[1],
        "uncertainty": lambda given: ff.uncertainty(given, **keywords).epistemic,
    }
    for what, call in calls.items():
        expected, found, unseen = np.asarray(call(profiles)), call(live(profiles)), call(on_meta(profiles))
        assert isinstance(found, torch.Tensor), what
        assert_close(found, expected, what)
        assert (unseen.device.type, unseen.shape, unseen.dtype) == ("meta", found.shape, found.dtype), what
        assert_close(call(on_device(profiles)), expected, what)


@pytest.mark.parametrize("name", NAMES)
def test_a_rule_stays_on_its_device(name, on_device):
    """A tensor on the meta device has no values, so any copy to the host would raise."""
    rule = RULES[name].function
    for case in ("absent logits", "exact zeros"):
        values, form = hard_cases()[case]
        parameters, tensor = example(name, values), on_meta(values).requires_grad_()
        rule(tensor, **parameters, **form).sum().backward()
        assert (tensor.grad.device.type, tensor.grad.shape) == ("meta", values.shape)
        fused = rule(on_device(values), **parameters, **form)
        assert isinstance(fused, DeviceArray)
        assert_close(fused, rule(values, **parameters, **form), case)


@pytest.mark.parametrize("name", COMBINERS)
def test_a_model_stays_on_its_device(name):
    model, tensor = fitted(name), on_meta(LOGITS)
    results = model.predict_proba(tensor), model.predict(tensor), model.to_torch(trainable=True).to("meta")(tensor)
    assert [result.device.type for result in results] == ["meta"] * 3


def test_parameters_on_the_meta_device():
    weights, temperature = torch.ones(L, device="meta"), torch.ones((), device="meta")
    assert ff.log_pool(on_meta(LOGITS), weights, temperature=temperature, input="logits").is_meta
    with pytest.raises(ValueError, match="one value per member"):
        ff.log_pool(on_meta(LOGITS), weights[1:], input="logits")


def test_only_a_few_samples_leave_a_device_to_be_judged(on_device):
    logits = ensemble(50_000)[0]
    ff.mean(on_device(logits), input="logits")
    assert sum(DeviceArray.copies) < logits.size / 10
    with pytest.raises(ff.ImplausibleInput, match="look like probabilities"):
        ff.mean(on_device(softmax(logits)), input="logits")
    DeviceArray.copies.clear()
    ff.mean(on_device(logits), input="logits", sanity_check=False)
    assert DeviceArray.copies == [2]


def spoilt(values, value):
    values = values.copy()
    values[7, 2] = value
    return values


@pytest.mark.parametrize(
    ("profiles", "keywords"),
    [
        (spoilt(SUPPORTS, np.nan), {}),
        (spoilt(SUPPORTS, 1.5), {}),
        (spoilt(with_absent(SUPPORTS), -0.1), {"nan_policy": "omit"}),
        (spoilt(LOGITS, np.nan), AS_LOGITS),
        (spoilt(LOGITS, -np.inf), AS_LOGITS),
        (spoilt(LOGITS, np.nan), {"input": "multilabel_logits"}),
        (dict(zip("abcde", spoilt(SCORES, 7).T, strict=True)), AS_SCORES),
        (SUPPORTS, AS_LOGITS),
        ([np.moveaxis(softmax(np.moveaxis(image, 1, -1)), -1, 1) for image in IMAGES], {}),
        (IMAGES, AS_LOGITS),
        (LOGITS[..., :1], AS_LOGITS),
        ([MEMBERS[0], MEMBERS[1][:1]], AS_LOGITS),
        ([MEMBERS[0], None], AS_LOGITS),
        (list(LOGITS[0]), AS_LOGITS),
        (LOGITS, {**AS_LOGITS, "temperature": -1.0}),
        ([SUPPORTS[:, 0], *MEMBERS[1:]], AS_LOGITS),
    ],
)
def test_an_eager_call_raises_what_arrays_raise(profiles, keywords, on_device):
    with pytest.raises(ValueError) as of_arrays:
        ff.mean(profiles, **keywords)
    for given in live(profiles), on_device(profiles):
        with pytest.raises(of_arrays.type) as of_tensors:
            ff.mean(given, **keywords)
        assert str(of_tensors.value) == str(of_arrays.value)


def test_a_vote_on_label_maps_is_refused(on_device):
    maps = list(np.random.default_rng(0).integers(0, 2, (3, 32, 32)))
    with pytest.raises(ff.ImplausibleInput, match="maps of the labels"):
        ff.majority_vote(on_device(maps))


def test_a_bad_parameter_with_a_gradient_raises():
    with pytest.raises(ValueError, match="must not be negative"):
        ff.geometric_mean(live(SUPPORTS), weights=live(np.linspace(-1, 1, L)))


def test_too_few_members_give_nan_and_no_label():
    model = ff.FixedRule("mean", input="logits", nan_policy="omit", min_members=3)
    values = with_absent(LOGITS)
    assert np.isnan(model.predict_proba(values)[0]).all()
    assert_close(model.predict_proba(live(values)), model.predict_proba(values))
    for call in model.predict, lambda given: model.predict_top_k(given, 2):
        with pytest.raises(ValueError, match="sample 0"):
            call(live(values))


@pytest.mark.parametrize("classes", [[3, 5, 8, 9], [-1, 1, 2, 3], [0.5, 1.5, 2.5, 3.5], list("abcd")])
def test_labels_are_tensors_if_they_are_numbers(classes):
    model = ff.FixedRule("mean", input="logits").fit(LOGITS, classes=classes)
    labels = model.predict(live(LOGITS))
    assert isinstance(labels, np.ndarray if classes[0] == "a" else torch.Tensor)
    assert labels.tolist() == model.predict(LOGITS).tolist()
    if classes[0] == "a":
        with pytest.raises(TypeError, match="cannot hold"):
            torch.vmap(model.predict)(torch.tensor(LOGITS))
    else:
        traced = torch.vmap(model.predict)(torch.tensor(spoilt(LOGITS, np.nan))).tolist()
        assert traced.pop(7) not in classes
        assert traced == np.delete(labels.numpy(), 7).tolist()


def test_a_scorer_takes_rows_with_a_gradient():
    scorer = fitted("nested").scorer()
    found = scorer(live(list(LOGITS[0])))
    assert found.requires_grad
    assert_close(found, scorer(LOGITS[0]))


def test_autocast_does_not_round_a_stacker():
    model = fitted("logistic")
    with torch.autocast("cpu"):
        assert_close(
            model.predict_proba(live(LOGITS).bfloat16()), model.predict_proba(torch.tensor(LOGITS).bfloat16()).numpy()
        )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ff.mean(live(SUPPORTS), out=torch.empty(len(Y), C)), "out is for plain"),
        (lambda: ff.weighted_average([pd.DataFrame(SUPPORTS[:, 0])], live(np.ones(1))), "DataFrame"),
        (lambda: ff.Cascade("mean").fit(SUPPORTS, Y).predict_proba(live(SUPPORTS)), "combiner_"),
        (lambda: ff.Cascade("mean").fit(SUPPORTS, Y).to_torch(), "combiner_"),
        (lambda: ff.mean(live(SUPPORTS.astype(np.complex64))), "real numbers"),
        (lambda: ff.trimmed_mean(on_meta(SUPPORTS), torch.tensor(1, device="meta")), "traced"),
    ],
)
def test_a_refusal_names_its_cause(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
