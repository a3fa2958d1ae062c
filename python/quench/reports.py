"""What quench tells of a model."""

from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class TensorInfo:
    """An input or an output. A size that is left open is an expression, such as "tokens"."""

    name: str
    dtype: str
    shape: tuple[int | str, ...]

    def __str__(self) -> str:
        return f"{self.name} {self.dtype}[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class Step:
    """One kernel launch, with the ONNX nodes and the modules that it computes."""

    kernel: str
    ops: str
    precision: str
    device: str
    rows: int
    columns: int
    macs: int
    sources: list[str]
    modules: list[str]


class Estimate(NamedTuple):
    """A figure, with its 95% confidence interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Trial:
    """A whole model that a search measured. Its figure is in the budget's units."""

    speedup: float
    figure: Estimate
    quantized_share: float
    meets_budget: bool
    chosen: bool


@dataclass(frozen=True)
class Search:
    """What quant="auto" found."""

    measure: str
    """One of snr, agreement, drop and metric_drop."""
    budget: float
    held_out: Estimate | None
    """On samples that the search did not see. None if the result is the float model itself."""
    speedup: float
    float_ms: float
    why_float: str
    """Empty unless nothing helped."""
    search_samples: int
    held_out_samples: int
    turned_down: int
    """How many faster models the held-out samples turned down."""
    seconds: float
    ran_out_of_time: bool
    trials: list[Trial]


@dataclass(frozen=True)
class Explanation:
    """What became of one node: its places in Model.steps(), and sentences that say why."""

    node: str
    module: str
    steps: list[int]
    reasons: list[str]

    def __str__(self) -> str:
        return "\n  ".join(
            [f"{self.node} in {self.module}" if self.module else self.node, *self.reasons]
        )


@dataclass(frozen=True)
class Report:
    """What compiling did. Layers are given by name, each with the reason."""

    products: int
    quantized_products: int
    weighted_share: float
    """The share of the multiply-adds with constant weights that are quantized."""
    float_layers: list[tuple[str, str]]
    run_time_layers: list[tuple[str, str]]
    """Those that have run-time scales in place of static ones."""
    wide_layers: list[tuple[str, str]]
    """Those that have 8 bits in place of 4."""
    calibration_samples: int
    warnings: list[str]
    schemes: dict[str, str]
    """Each layer's, or "float", by its first node's name."""
    search: Search | None


@dataclass(frozen=True)
class Timing:
    """Of single calls. On a GPU it is the device's time, with the inputs there."""

    median_ms: float
    min_ms: float
    p90_ms: float
    runs: int
    threads: int
    host_median_ms: float | None
    """On a GPU, of a call whose inputs and outputs are in the host's memory."""
    sessions: int
    runs_per_second: float
    """By all sessions together."""


@dataclass(frozen=True)
class OutputAgreement:
    """How near one output is to the reference's."""

    name: str
    snr_db: float
    cosine: float
    top1_agreement: float | None


@dataclass(frozen=True)
class LayerAgreement:
    """A quantized layer's SNR given the float model's input, and with all errors before it."""

    sources: list[str]
    modules: list[str]
    alone_snr_db: float | None
    accumulated_snr_db: float


@dataclass(frozen=True)
class Perplexity:
    """Of a language model and its reference, over every token that follows another."""

    model: float
    reference: float
    kl_divergence: float
    """The mean of KL(reference || model), in nats."""
    top1_agreement: float
    tokens: int


@dataclass(frozen=True)
class Evaluation:
    """A model beside its reference. The accuracies need labels."""

    samples: int
    outputs: dict[str, OutputAgreement]
    layers: list[LayerAgreement]
    warnings: list[str]
    accuracy: Estimate | None = None
    reference_accuracy: Estimate | None = None
    accuracy_change: Estimate | None = None
    perplexity: Perplexity | None = None

    @property
    def snr_db(self) -> float:
        """Of the worst output."""
        return min(output.snr_db for output in self.outputs.values())
