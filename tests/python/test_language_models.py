"""Hugging Face causal models with seeded weights, against their own generate()."""

import warnings

import pytest

import quench
from models import TARGET, snr, torch_that_exports

torch = torch_that_exports()
transformers = pytest.importorskip("transformers", reason="`make test-torch` brings transformers")

SIZES = {
    "vocab_size": 99,
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 48,
    "initializer_range": 0.2,
    "bos_token_id": None,
    "eos_token_id": None,
}
GATED = {"intermediate_size": 96, "num_key_value_heads": 2}
FAMILIES = {
    "gpt2": {},
    "llama": GATED | {"tie_word_embeddings": True},
    "mistral": GATED | {"sliding_window": 6},
    "qwen3": GATED | {"head_dim": 32},
    "gpt_neox": {"intermediate_size": 96},
}
PROMPTS = [[5, 9, 70, 3, 77], [42], [8, 8, 1, 98, 4, 31, 2, 64, 17]]

pytestmark = [
    pytest.mark.usefixtures("fresh_torch"),
    pytest.mark.filterwarnings("error::quench.QuenchWarning"),
]


def module_of(family):
    config = transformers.AutoConfig.for_model(family, **SIZES, **FAMILIES[family])
    return transformers.AutoModelForCausalLM.from_config(config).eval()


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert"])
def test_an_encoder_skips_its_padding(family):
    config = transformers.AutoConfig.for_model(family, **SIZES, intermediate_size=96)
    module = transformers.AutoModel.from_config(config).eval()
    is_real = torch.arange(9) < torch.tensor([[9], [2], [5]])
    inputs = {"input_ids": torch.randint(2, 99, (3, 9)), "attention_mask": is_real.long()}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*takes only tokens=0..48")
        model = quench.compile(module, inputs, ragged="attention_mask", tune="off", target=TARGET)
    got = model(**inputs)[0]
    assert snr(got[is_real], module(**inputs)[0][is_real]) > 80
    assert not got[~is_real].any()
    assert snr(model(**{name: x[:1] for name, x in inputs.items()})[0], got[:1]) > 80


@pytest.mark.parametrize("family", FAMILIES)
def test_greedy_tokens_are_those_of_transformers(family):
    module = module_of(family)
    model = quench.compile(module, tune="off", target=TARGET)
    expected = [
        module.generate(torch.tensor([x]), max_new_tokens=20, do_sample=False)[0, len(x) :].tolist()
        for x in PROMPTS
    ]
    assert model.generate(PROMPTS, 20) == expected
    with pytest.raises(quench.InputError, match="context is full: the model takes 48"):
        model.generate([1], 49)


def test_it_is_still_called_like_the_module():
    module, ids = module_of("llama"), torch.randint(99, (2, 7))
    model = quench.compile(
        module, ids, quant="int8", calib=[torch.randint(99, (4, 30))], tune="off"
    )
    mask = torch.tensor([[1] * 7, [1] * 4 + [0] * 3])
    got, expected = model(ids, attention_mask=mask), module(ids, attention_mask=mask)
    assert type(got) is type(expected)
    assert 15 < snr(got.logits, expected.logits) < 50
    assert model.generate({"input_ids": ids, "attention_mask": mask}, 3)[1] == model.generate(
        ids[1, :4], 3
    )
    assert quench.evaluate(model, module, ids).perplexity.tokens == 12


def test_a_model_in_bf16_keeps_its_cache_in_place():
    module = module_of("llama").to(torch.bfloat16)
    tokens = quench.compile(module, tune="off", target=TARGET).generate(PROMPTS[0], 30)
    best = module(torch.tensor([PROMPTS[0] + tokens])).logits[0, 4:-1].argmax(1)
    assert (best == torch.tensor(tokens)).float().mean() > 0.8
