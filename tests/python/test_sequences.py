"""Sequences of different lengths: lists, offsets and jagged tensors."""

import numpy as np
import pytest
from decoders import decoder, logits_of

import quench
from models import TARGET, snr, torch_that_exports, torch_version

SEQUENCES = [[5, 9, 100], [], [42], [8, 8, 1, 149, 0]]
EXPECTED = np.concatenate([logits_of(x) for x in SEQUENCES if x])
POSITIONS = [list(range(len(x))) for x in SEQUENCES]
OFFSETS = np.array([0, 3, 3, 4, 9])


@pytest.fixture(scope="module")
def model():
    return quench.compile(decoder("uncached"), ragged="attention_mask", tune="off", target=TARGET)


def test_text_and_a_dict_are_told_what_to_do(model):
    with pytest.raises(quench.InputError, match="not text"):
        model(["hello", "a b"])
    with pytest.raises(quench.InputError, match=r"model\(\*\*inputs\)"):
        model({"input_ids": SEQUENCES})


def test_lists_give_lists(model):
    got = model.run({"input_ids": SEQUENCES, "position_ids": POSITIONS})["logits"]
    assert list(map(len, got)) == list(map(len, SEQUENCES))
    assert snr(np.concatenate(got), EXPECTED) > 90


def test_offsets_give_offsets(model):
    ids = quench.Ragged(np.array([x for each in SEQUENCES for x in each]), OFFSETS)
    got = model(ids, position_ids=POSITIONS)
    assert got.offsets is OFFSETS
    assert snr(got.values, EXPECTED) > 90


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ([[1, 2], [], [3], [4]], "differ in their lengths"),
        ([1, 2, 3], "must hold sequences"),
        (quench.Ragged(np.arange(9), [0, 4, 3, 4, 9]), "rise from 0"),
        (quench.Ragged(np.arange(8), OFFSETS), "rise from 0"),
    ],
)
def test_wrong_sequences_are_named(model, ids, message):
    with pytest.raises(quench.InputError, match=message):
        model(ids, position_ids=POSITIONS)


def test_jagged_tensors_give_jagged_tensors(model):
    torch = torch_that_exports()
    parts = [torch.tensor(x, dtype=torch.int64) for x in SEQUENCES]
    got = model(torch.nested.nested_tensor(parts, layout=torch.jagged), position_ids=POSITIONS)
    assert got.offsets().tolist() == OFFSETS.tolist()
    assert snr(got.values(), EXPECTED) > 90


@pytest.mark.filterwarnings("error:.*generated inputs")
@pytest.mark.parametrize("is_causal", [False, True])
def test_attention_on_jagged_views_compiles_once_for_any_offsets(is_causal):
    torch = torch_that_exports()
    if torch_version() < (2, 8):
        pytest.skip("this PyTorch cannot export an operator of another domain")
    attention = torch.nn.functional.scaled_dot_product_attention

    def program(values, offsets, weight):
        for _ in range(10):
            x = torch.nested.nested_tensor_from_jagged(values, offsets, min_seqlen=1, max_seqlen=40)
            x = x.view(-1, -1, 4, 16).transpose(1, 2)
            x = attention(x, x, x, is_causal=is_causal).transpose(1, 2)
            values = x.values().reshape(-1, 64).cos() @ weight
        return values

    def one_sequence(values, weight):
        for _ in range(10):
            x = values.view(-1, 4, 16).transpose(0, 1)
            values = (
                attention(x, x, x, is_causal=is_causal).transpose(0, 1).reshape(-1, 64).cos()
                @ weight
            )
        return values

    stages = []
    tune = "fast" if is_causal and TARGET == "cpu" else "off"
    options = {"strict": True, "tune": tune, "progress": lambda stage, _: stages.append(stage)}
    fast = torch.compile(program, backend="quench", fullgraph=True, options=options)
    torch.manual_seed(0)
    values, weight = torch.randn(50, 64).to(TARGET), torch.randn(64, 64).to(TARGET) / 8
    for lengths in ([10, 1, 39], [25, 20, 5], [3, 40, 7]):
        with torch.no_grad():
            got = fast(values, torch.tensor([0, *lengths], device=TARGET).cumsum(0), weight)
        expected = torch.cat([one_sequence(x, weight) for x in values.split(lengths)])
        assert snr(got.cpu(), expected.cpu()) > 80
    assert stages.count("reading") == 1
    with torch.no_grad(), pytest.raises(quench.InputError, match="offsets must rise"):
        # A GPU reports it in the next call.
        for _ in range(1 if TARGET == "cpu" else 2):
            fast(values, torch.tensor([0, 30, 20, 50], device=TARGET), weight).cpu()
