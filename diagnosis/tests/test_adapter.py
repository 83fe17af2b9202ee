"""Models and loaders as they come, and a repair that never hands back a worse model."""

import copy
import os
from collections import namedtuple
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils import data

from egs.io import InputError
from egs_diagnosis import diagnose, embed, repair
from egs_diagnosis.adapter import pictures
from egs_diagnosis.mending import Outputs, mend

pytestmark = pytest.mark.slow


def draw(aligned, rows=600, seed=0):
    """Feature 0 is the class, feature 1 a shortcut, and the last is nearly constant."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(rows) % 2
    places = labels ^ (torch.rand(rows, generator=generator) >= aligned)
    inputs = torch.randn(rows, 6, generator=generator)
    inputs += torch.stack([2.5 * labels - 1.25, 6.0 * places - 3], 1) @ torch.eye(2, 6)
    inputs[:, -1] = 1
    return inputs, labels, places


INPUTS, LABELS, PLACES = draw(0.93)
DATASET = data.TensorDataset(INPUTS, LABELS)
LOADER = data.DataLoader(DATASET, 599)  # Its last batch has one row.
HELD_OUT = [draw(0.5, seed=1)[:2]]


def layer(leaning=1.0, outputs=2, bias=True):
    made = nn.Linear(6, outputs, bias)
    made.weight.data = torch.tensor([-1.0, 1.0])[-outputs:, None] * torch.tensor(
        [1, leaning, 0, 0, 0, 0]
    )
    if bias:
        made.bias.data.zero_()
    return made


class Net(nn.Module):
    def __init__(self, ending=lambda net, x: net.out(x), **head):
        super().__init__()
        self.out, self.ending = layer(**head), ending
        self.other, self.narrow = nn.Linear(6, 5), nn.Linear(6, 2)

    def forward(self, x):
        return self.ending(self, x)


Pair = namedtuple("Pair", "embedding scores")
ENDINGS = {
    "projection last": lambda net, x: (net.out(x), net.other(x)),
    "projection first": lambda net, x: (net.other(x), net.out(x)),
    "features first": lambda net, x: Pair(x, net.out(x)),
    "other names": lambda net, x: {"loss": x.sum(), "z": [x], "pred": net.out(x)},
    "attributes": lambda net, x: SimpleNamespace(hidden=x, y=net.out(x)),
    "two tasks": lambda net, x: (net.narrow(0 * x), net.out(x)),
    "temperature": lambda net, x: net.out(x) / 2,
    "softmax": lambda net, x: net.out(input=x).softmax(1),
    "calibrated": lambda net, x: (net.out(x) / 3).softmax(1),
    "calibrated logarithms": lambda net, x: (net.out(x) / 3).log_softmax(1),
    "squeezed": lambda net, x: net.out(x).squeeze(),
    "last token": lambda net, x: net.out(torch.stack([-x, x, 2 * x], 1))[:, 1],
    "mean of tokens": lambda net, x: net.out(torch.stack([0 * x, 2 * x], 1)).mean(1),
}


@pytest.mark.filterwarnings("ignore:The model has several heads")
@pytest.mark.parametrize("name", ENDINGS)
def test_the_head_and_the_logits_are_found_wherever_they_stand(name):
    model = Net(ENDINGS[name])
    rows = embed(model, LOADER)
    assert rows.head is model.out
    np.testing.assert_allclose(rows.features, INPUTS, atol=1e-6)
    logits = model.out(INPUTS).detach() / (
        3 if "calibrated" in name else 1 + (name == "temperature")
    )
    np.testing.assert_allclose(rows.probabilities, logits.softmax(1), atol=1e-5)


@pytest.mark.parametrize(
    "ending",
    [
        lambda net, x: net.out(x) + net.narrow(x.tanh()),
        lambda net, x: net.out(x).tanh(),
        lambda net, x: (
            net.out(x) + (len(x) == 1) * x[:, :2].square()
        ),  # Only the last batch shows it.
    ],
)
def test_without_a_linear_head_it_is_diagnosed_but_not_repaired(ending):
    model = Net(ending)
    report = diagnose(model, LOADER)
    assert (report.predictions == model(INPUTS).argmax(1).numpy())[:-1].all()
    assert "No single linear layer" in report.notes[0]
    with pytest.raises(InputError, match="No single linear layer"):
        repair(model, LOADER)


def test_taking_an_auxiliary_head_is_never_silent():
    model = Net(lambda net, x: (net.out(x + x[:, 2:3]).tanh(), net.out(x)))
    assert "several heads" in diagnose(model, LOADER).notes[0]
    assert "several heads" in repair(model, LOADER).reason


class Keyed(Net):
    def forward(self, tokens, attention_mask=None, segments=None):
        return self.out(tokens * (1 if attention_mask is None else attention_mask))


class Whole(Net):
    def forward(self, batch):
        return self.out(batch["a"] * batch["b"])


@pytest.mark.parametrize(
    ("model", "batch"),
    [
        (Net(), {"image": INPUTS, "idx": torch.arange(600), "path": ["a"] * 600, "target": LABELS}),
        (Net(), {"depth": -INPUTS, "img": INPUTS, "label": LABELS}),
        (Keyed(), {"attention_mask": 0 * INPUTS + 2, "tokens": INPUTS / 2, "labels": LABELS}),
        (Keyed(), (INPUTS / 2, 0 * INPUTS + 2, LABELS)),
        (Keyed(), (INPUTS / 2, 0 * INPUTS + 2, 0 * INPUTS, LABELS, PLACES)),
        (Whole(), {"a": INPUTS / 2, "b": 0 * INPUTS + 2, "y": LABELS}),
        (Net(), (INPUTS.double(), LABELS, PLACES)),
    ],
)
def test_batches_are_taken_as_they_come(model, batch):
    rows = embed(model, [batch])
    np.testing.assert_allclose(rows.features, INPUTS)
    np.testing.assert_array_equal(rows.labels, LABELS)


def test_a_mask_is_never_dropped_and_a_failure_names_the_keys():
    with pytest.raises(InputError, match="calls its mask 'attention_mask'"):
        embed(Keyed(), [{"tokens": INPUTS, "mask": INPUTS > 0, "label": LABELS}])
    with pytest.raises(InputError, match="keys left, right"):
        embed(Net(), [{"left": INPUTS, "right": INPUTS, "label": LABELS}])


@pytest.mark.parametrize(
    "options",
    [
        {"shuffle": True, "batch_size": 64, "drop_last": True},
        {"sampler": data.DistributedSampler(DATASET, 1, 0), "batch_size": 64},
        {"sampler": data.WeightedRandomSampler([1.0] * 600, 100), "batch_size": 64},
        {"batch_sampler": data.BatchSampler(data.RandomSampler(DATASET), 64, False)},
    ],
)
def test_a_shuffling_loader_gives_the_data_sets_order(options):
    report = diagnose(Net(), data.DataLoader(DATASET, **options), columns={"place": PLACES})
    assert (report.labels == LABELS.numpy()).all()
    assert report.confirmed[0].traits[0].share > 0.9


def test_shuffling_that_cannot_be_followed_is_refused_with_columns():
    batches = data.BatchSampler(data.RandomSampler(DATASET), 64, False)
    loader = data.DataLoader(DATASET, batch_size=None, sampler=batches)
    assert diagnose(Net(), loader).confirmed
    with pytest.raises(InputError, match="shuffles"):
        diagnose(Net(), loader, columns={"place": PLACES})


@pytest.mark.parametrize("memory", [1, 1 << 20])
def test_each_picture_is_its_rows_whether_kept_or_read_again(memory, monkeypatch):
    monkeypatch.setattr(pictures, "_ALBUM_BYTES", memory)
    images = data.TensorDataset(INPUTS.reshape(600, 1, 2, 3), LABELS)
    batches = data.BatchSampler(data.SubsetRandomSampler(range(100, 600)), 64, False)
    report = diagnose(
        nn.Sequential(nn.Flatten(), Net()), data.DataLoader(images, batch_sampler=batches)
    )
    assert len(report.pictures) >= 16
    assert all(each.image.equal(images[100 + row][0]) for row, each in report.pictures.items())


@pytest.mark.parametrize("mark", [-1, -100])
def test_unlabelled_rows_are_left_out_and_keep_their_numbers(mark):
    labels = LABELS.masked_fill(torch.arange(600) % 7 == 0, mark)
    report = diagnose(Net(), [(INPUTS, labels)], columns={"place": PLACES})
    found = report.confirmed[0]
    assert (labels[found.members] == found.label).all()
    assert (PLACES[list(found.typical)] != found.label).all()
    assert report.as_dict()["rows"] == 514
    head = repair(INPUTS, labels)
    assert head.weight.equal(repair(INPUTS[labels >= 0], labels[labels >= 0]).weight)
    assert (labels[head.rows_to_label(600)] >= 0).all()
    with pytest.raises(InputError, match="Every label"):
        repair(INPUTS, 0 * LABELS + mark)
    assert repair(INPUTS, 2 * LABELS - 1).classes == ("-1", "1")


def test_nothing_is_reported_under_an_order_that_is_plainly_wrong():
    swapped = [(INPUTS, 1 - LABELS)]
    for call in (diagnose, repair):
        with pytest.raises(InputError, match="if its outputs are 1,0"):
            call(Net(), swapped)
        with pytest.raises(InputError, match="if its outputs are dog,cat"):
            call(Net(), swapped, classes=["cat", "dog"])
    assert diagnose(Net(), swapped, classes=[1, 0]).accuracy > 0.9


def test_numbered_folders_are_read_by_position_or_by_name_as_the_model_reads_them():
    names = sorted(map(str, range(12)))  # ImageFolder's classes
    positions = torch.arange(600) % 12
    inputs, model = torch.eye(12)[positions] + 0.1 * torch.randn(600, 12), nn.Linear(12, 12, False)
    model.weight.data = torch.eye(12)
    for labels in (positions, torch.tensor(list(map(int, names)))[positions]):
        loader = [(inputs, labels)]
        assert diagnose(model, loader, classes=names).accuracy == 1
        result = repair(model, loader, held_out=[(1.1 * inputs, labels)], classes=names)
        assert "from 100.0%" in result.reason
    assert repair(inputs, positions, classes=names).linear()(inputs).argmax(1).equal(positions)


def worst_group(model):
    inputs, labels, places = draw(0.5, 4000, seed=2)
    right = embed(model, [(inputs, labels)]).probabilities.argmax(1) == labels.numpy()
    return min(right[2 * labels + places == group].mean() for group in range(4))


def convolution():
    made = nn.Conv2d(6, 2, 1, bias=False)
    made.weight.data = layer().weight.data[..., None, None]
    return nn.Sequential(nn.Unflatten(1, (6, 1, 1)), made, nn.Flatten())


def compiled():
    model = torch.compile(Net(), backend="eager").eval()
    model(INPUTS)
    return model


MODELS = {
    "half": lambda: Net().half(),
    "bfloat16": lambda: Net().bfloat16(),
    "one logit": lambda: Net(lambda net, x: net.out(x).sigmoid()[:, 0], outputs=1),
    "no bias": lambda: Net(bias=False),
    "convolution": convolution,
    "parallel": lambda: nn.DataParallel(Net()),
    "bare": layer,
    "random": lambda: Net(lambda net, x: net.out(x + 0.1 * torch.randn_like(x))),
    "compiled": pytest.param(compiled, marks=pytest.mark.slow),
}


@pytest.mark.parametrize("build", MODELS.values(), ids=MODELS)
def test_a_mended_copy_has_a_head_like_the_old(build):
    model = build()
    before = copy.deepcopy(model.state_dict())
    result = repair(model, LOADER, held_out=HELD_OUT)
    assert result.verdict == "mended"
    assert worst_group(result.model) > worst_group(model) + 0.3
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
    assert [(k, v.shape, v.dtype) for k, v in result.model.state_dict().items()] == [
        (k, v.shape, v.dtype) for k, v in before.items()
    ]


def test_a_model_that_no_head_beats_comes_back_as_it_was():
    model = Net(leaning=0.0)
    result = repair(model, LOADER, held_out=HELD_OUT)
    assert (result.verdict, result.model is model) == ("unchanged", False)
    assert result.model(INPUTS).equal(model(INPUTS))


def test_unasked_it_spends_three_points_and_with_a_confirmed_slice_more():
    model, alike = Net(), draw(0.93, 3000, seed=3)[:2]

    def accuracy(each):
        return float((each(alike[0]).argmax(1) == alike[1]).float().mean())

    unasked = repair(model, LOADER, held_out=[alike])
    assert (unasked.verdict, unasked.head.strength < 1) == ("mended", True)
    assert accuracy(unasked.model) >= accuracy(model) - 0.03
    assert "confirm a slice" in str(unasked)
    told = repair(model, LOADER, held_out=[alike], confirm=diagnose(model, HELD_OUT).confirmed)
    assert worst_group(told.model) > worst_group(unasked.model) + 0.05


def test_confirming_mere_errors_does_not_lift_the_limit_on_cost():
    def hard(seed):
        """Feature 1 is the model's own firm answer, and feature 0 hardly tells the class."""
        inputs, labels, _ = draw(0.93, 2000, seed)
        inputs[:, 0] -= 1.5 * labels - 0.75
        return [(inputs, labels)]

    model, [(inputs, labels)] = Net(), hard(7)
    slices = diagnose(model, hard(6)).confirmed
    result = repair(model, hard(5), held_out=hard(6), confirm=slices)
    assert "little more than the errors" in str(result)
    for mended in (result.model, repair(*hard(5)[0], confirm=slices).linear()):
        assert (mended(inputs).argmax(1) == labels).float().mean() > 0.89


@pytest.mark.real_data
def test_a_good_sentiment_model_is_left_alone():
    if not (folder := os.environ.get("EGS_TEST_DATA")):
        pytest.skip("EGS_TEST_DATA is not set.")
    rows = np.load(Path(folder, "features", "reviews-sst2.npz"))
    labels = np.unique(rows["labels"], return_inverse=True)[1]
    given = rows["features"].astype("f"), labels, rows["probabilities"].argmax(1)
    train, val = (Outputs(*(e[rows["split"] == name] for e in given)) for name in ("train", "val"))
    slices = diagnose(val.features, val.labels, np.eye(2)[val.predictions]).confirmed
    assert slices
    for confirm in ([], slices, slices[1:]):
        assert mend(train, val, ["0", "1"], None, confirm, [], None, 0).verdict == "unchanged"


def test_it_says_what_the_rows_cannot_speak_for():
    result = repair(Net(), LOADER, held_out=[draw(1.0, seed=4)[:2]])
    assert result.verdict == "unchanged"
    assert "all classes (conflicting)" in result.lacking
    assert "For want of held-out rows" in repair(Net(), LOADER, held_out=LOADER).reason
    model = nn.Linear(6, 3, bias=False)
    model.weight.data = torch.cat([layer().weight.data, torch.zeros(1, 6)])
    wider = repair(model, LOADER, held_out=HELD_OUT, classes=["a", "b", "c"])
    assert (wider.verdict, wider.lacking) == ("unchanged", ("c",))


def test_a_diagnosis_of_another_model_is_refused():
    other = nn.Sequential(nn.Tanh(), layer(leaning=3.0))
    with pytest.raises(InputError, match="another model"):
        repair(Net(), LOADER, confirm=diagnose(other, HELD_OUT).confirmed)
