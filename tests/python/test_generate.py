"""generate() and perplexity, against a Llama in numpy."""

import contextlib
import functools
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from decoders import CONTEXT, LAYERS, TABLE, VOCABULARY, decoder, greedy, logits_of
from onnx import TensorProto, helper, numpy_helper

import models
import quench
from models import TARGET, snr

PROMPTS = [[5, 9, 100, 3, 77], [42], [8, 8, 1, 149, 0, 31, 2, 64, 17], [7, 6, 5, 4, 3]]
TEXT = np.random.default_rng(1).integers(VOCABULARY, size=(6, 40))


@functools.cache
def compiled(form="plain", **options):
    return quench.compile(decoder(form), tune="off", target=TARGET, **options)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("form", "note"),
    [
        ("plain", None),
        ("grouped", None),
        ("merged", None),
        ("stacked", "copied"),
        ("uncached", "again"),
    ],
)
def test_each_form_continues_prompts_of_different_lengths(form, note):
    model = quench.compile(decoder(form), tune="off", target=TARGET)
    with pytest.warns(quench.QuenchWarning, match=note) if note else contextlib.nullcontext():
        assert model.generate(PROMPTS, 20) == [greedy(prompt, 20) for prompt in PROMPTS]
    assert model.generate(PROMPTS[0], 3) == greedy(PROMPTS[0], 3)


def test_both_halves_of_a_merged_decoder_have_fused_attention():
    assert sum("attention" in step.ops for step in compiled("merged").steps()) == 2 * LAYERS


@pytest.mark.parametrize("form", ["plain", "grouped", "merged"])
def test_a_long_prompt_goes_in_pieces(form):
    prompt = np.random.default_rng(2).integers(VOCABULARY, size=530)
    assert compiled(form).generate(prompt, 4) == greedy(prompt, 4)


@pytest.mark.parametrize("form", ["plain", "grouped", "merged"])
def test_the_cache_grows_while_decoding(form):
    prompts = np.random.default_rng(3).integers(VOCABULARY, size=(2, 245))
    assert compiled(form).generate(prompts, 20) == [greedy(prompt, 20) for prompt in prompts]


@pytest.mark.filterwarnings("error:.*generated inputs")
@pytest.mark.parametrize("form", ["plain", "grouped", "merged"])
def test_generated_inputs_fit_a_decoder(form, tmp_path):
    assert quench.compile(decoder(form), target=TARGET).generate([42], 3) == greedy([42], 3)
    quench.compile(decoder(form), target="cuda:sm_90", tune="off", quant="int8").save(
        tmp_path / "gpu.qnch"
    )


def test_a_saved_model_generates_and_stores_tied_embeddings_once(tmp_path):
    sizes = {}
    for quant in ("none", "int8"):
        compiled(quant=quant).save(path := tmp_path / f"{quant}.qnch")
        assert quench.load(path).generate(PROMPTS, 9) == compiled(quant=quant).generate(PROMPTS, 9)
        sizes[quant] = path.read_bytes()
    assert sizes["none"].count(TABLE[3, 5].tobytes()) == 1
    assert TABLE[3, 5].tobytes() not in sizes["int8"]


@pytest.mark.parametrize("form", ["plain", "grouped"])
@pytest.mark.parametrize(("cache", "least"), [("f16", 0.98), ("bf16", 0.9), ("fp8", 0.7)])
@pytest.mark.filterwarnings("error")
def test_a_narrow_cache_keeps_most_choices(form, cache, least):
    hits = []
    for prompt, tokens in zip(TEXT, compiled(form).generate(TEXT, 30, cache=cache), strict=True):
        hits += list(logits_of([*prompt, *tokens]).argmax(1)[len(prompt) - 1 : -1] == tokens)
    assert np.mean(hits) >= least


@pytest.mark.parametrize(
    "options",
    [
        {"quant": "int8"},
        {"quant": "int4"},
        {"quant": "fp8"},
        {"precision": "bf16"},
        {"precision": "f16"},
    ],
)
@pytest.mark.filterwarnings("ignore:.*no fast instruction", "error:.*copied")
def test_decoding_follows_a_whole_call_in_every_scheme(options):
    model = compiled(**options)
    tokens = model.generate(PROMPTS[0], 40)
    logits = model.run({"input_ids": np.array([PROMPTS[0] + tokens])})["logits"][0, 4:-1]
    assert np.mean(logits.argmax(1) == tokens) >= 0.9


@pytest.mark.parametrize(
    ("quant", "least"), [("none", 90), ("int8", 22), ("int8-weight", 25), ("fp8", 12), ("int4", 8)]
)
@pytest.mark.filterwarnings("ignore:.*no fast instruction", "error:.*copied")
def test_a_merged_decoder_is_quantized_and_stores_its_weights_once(tmp_path, quant, least):
    model = compiled("merged", quant=quant)
    assert snr(model(TEXT[:2])[0], [logits_of(row) for row in TEXT[:2]]) > least
    # The prompt takes one branch and each new token the other; a whole call takes the first.
    tokens = model.generate(PROMPTS[0], 40)
    logits = model(np.array([PROMPTS[0] + tokens]))[0][0, 4:-1]
    assert np.mean(logits.argmax(1) == tokens) >= 0.9
    model.save(tmp_path / "merged.qnch")
    assert quench.load(tmp_path / "merged.qnch").generate(PROMPTS[0], 40) == tokens
    # A file for a GPU holds kernels too.
    for form in ("merged", "plain"):
        quench.compile(decoder(form), tune="off", quant=quant).save(tmp_path / f"{form}.qnch")
    merged, plain = ((tmp_path / f"{form}.qnch").stat().st_size for form in ("merged", "plain"))
    # The second branch's text takes 35 kB, and its weights would take more than 40 in any scheme.
    assert merged < plain + 45_000


def test_stop_tokens_end_each_sequence_alone():
    expected = [greedy(prompt, 12) for prompt in PROMPTS]
    stop = {expected[0][3], expected[2][7]}
    ends = [next((i + 1 for i, x in enumerate(each) if x in stop), 12) for each in expected]
    assert compiled().generate(PROMPTS, 12, stop=stop) == [
        x[:end] for x, end in zip(expected, ends, strict=True)
    ]
    assert compiled().generate(PROMPTS, 0) == [[]] * 4


def test_streams_interleave_and_threads_share_a_model():
    first, second = (compiled().generate(prompt, 8, stream=True) for prompt in PROMPTS[:2])
    assert list(zip(first, second, strict=True)) == list(
        zip(*(greedy(x, 8) for x in PROMPTS[:2]), strict=True)
    )
    pairs = list(compiled().generate(PROMPTS[:2], 2, stream=True))
    assert [token for index, token in pairs if index == 1] == greedy(PROMPTS[1], 2)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda x: compiled().generate(x, 30), PROMPTS)) == [
            greedy(x, 30) for x in PROMPTS
        ]


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 0.4},
        {"top_k": 5},
        {"top_p": 0.3},
        {"temperature": 2, "top_k": 20, "top_p": 0.5},
    ],
)
def test_draws_follow_the_distribution(settings):
    draws = 4000
    weights = np.exp(logits_of([42])[-1] / settings.get("temperature", 1))
    kept = np.argsort(-weights)[: settings.get("top_k")]
    before = (weights[kept].cumsum() - weights[kept]) / weights[kept].sum()
    kept = kept[before < settings.get("top_p", 2)]
    counts = Counter(x for (x,) in compiled().generate([[42]] * draws, 1, seed=7, **settings))
    assert set(counts) <= set(kept)
    expected = draws * weights[kept] / weights[kept].sum()
    assert (np.abs([counts[x] for x in kept] - expected) < 4 * np.sqrt(expected) + 2).all()


def test_a_seed_repeats_its_draws():
    a, b, c = (compiled().generate([42], 20, temperature=1, seed=seed) for seed in (1, 1, 2))
    assert a == b != c


@pytest.mark.parametrize("form", ["plain", "grouped", "merged"])
def test_a_full_context_is_an_error_that_leaves_the_model_usable(form):
    model = compiled(form)
    assert len(model.generate([1] * (CONTEXT - 2), 3)) == 3
    for length, count in [(CONTEXT - 2, 4), (CONTEXT + 1, 1)]:
        for stream in (False, True):
            with pytest.raises(quench.InputError, match=f"full: the model takes {CONTEXT}"):
                list(model.generate([1] * length, count, stream=stream))
    assert model.generate([42], 3) == greedy([42], 3)


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        (([],), {}, "no tokens"),
        (([[1], []],), {}, "prompt 1 has no tokens"),
        (([VOCABULARY],), {}, "knows 0 to 149"),
        (([-1],), {}, "knows 0 to 149"),
        (("Hello",), {}, "tokenizer"),
        (([1], 2.5), {}, "max_new_tokens is 2.5"),
        (([1],), {"top_k": 0.9}, "top_k is 0.9"),
        (([1],), {"cache": np.float16}, "cache is"),
        (([1], 10**6), {}, "this needs 1000000"),
        (([1.5],), {}, "token ids"),
        (([1], -1), {}, "max_new_tokens"),
        (([1],), {"temperature": float("nan")}, "temperature"),
        (([1],), {"top_p": 0}, "top_p"),
        (([1],), {"cache": "int3"}, "f16, bf16 or fp8"),
    ],
)
def test_wrong_arguments_are_named(arguments, settings, message):
    with pytest.raises(quench.Error, match=message):
        compiled().generate(*arguments, **settings)


@pytest.mark.parametrize("quant", ["int8", "fp8", "int4"])
def test_without_data_a_huge_channel_does_not_swamp_the_logits(quant):
    table = np.random.default_rng(0).standard_normal((5000, 64), np.float32)
    table[:, 0] = 0
    offset = np.float32([500] + [0] * 63)
    nodes = [
        helper.make_node("Gather", ["table", "input_ids"], ["x"]),
        helper.make_node("Add", ["x", "offset"], ["shifted"]),
        helper.make_node("Relu", ["shifted"], ["hidden"]),
        helper.make_node("Transpose", ["table"], ["head"]),
        helper.make_node("MatMul", ["hidden", "head"], ["logits"]),
    ]
    graph = helper.make_graph(
        nodes,
        "tied",
        [helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", "tokens"])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(table, "table"), numpy_helper.from_array(offset, "offset")],
    )
    source = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    logits = quench.compile(source, quant=quant, tune="off", target=TARGET)(TEXT)
    assert snr(logits, np.maximum(table[TEXT] + offset, 0) @ table.T) > 30


def test_another_kind_of_model_is_refused():
    with pytest.raises(quench.UnsupportedError, match="no language model"):
        quench.compile(models.linear()).generate([1])


@pytest.mark.parametrize("form", ["plain", "grouped", "merged"])
def test_tokens_alone_make_a_call(form):
    assert snr(compiled(form)(TEXT[:2])[0], [logits_of(row) for row in TEXT[:2]]) > 90


@pytest.mark.parametrize("form", ["plain", "uncached"])
def test_perplexity_and_divergence_are_numpys(form):
    def log_shares(logits):
        return logits - np.log(np.exp(logits).sum(-1, keepdims=True))

    data = {"input_ids": TEXT}
    if form == "uncached":
        data |= {
            "attention_mask": np.ones_like(TEXT),
            "position_ids": np.tile(np.arange(40), (6, 1)),
        }
    model = quench.compile(decoder(form), quant="int4", calib=data, tune="off", target=TARGET)
    p = log_shares(np.array([logits_of(row) for row in TEXT]))[:, :-1]
    q = log_shares(model.run(data)["logits"].astype(np.float64))[:, :-1]
    figures = quench.evaluate(model, compiled(form), data).perplexity
    assert figures.tokens == 6 * 39
    for got, logs in [(figures.model, q), (figures.reference, p)]:
        assert got == pytest.approx(
            np.exp(-np.take_along_axis(logs, TEXT[:, 1:, None], 2).mean()), 1e-3
        )
    assert figures.kl_divergence == pytest.approx((np.exp(p) * (p - q)).sum(-1).mean(), 1e-2)
