"""ONNX Runtime's files: optimized, and quantized with dynamic or static scales."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from contender import Job
from samples import Tensors, load_tensors, one_by_one

# The first with a scale for each channel.
PER_CHANNEL_OPSET = 13
PRODUCTS = ["Conv", "MatMul", "Gemm"]


class _SampleReader:
    def __init__(self, file: Path) -> None:
        self._samples = iter(one_by_one(load_tensors(file)))

    def get_next(self) -> Tensors | None:
        return next(self._samples, None)


def optimized(job: Job) -> None:
    _optimize_encoder(job, job.target)


def dynamic_defaults(job: Job) -> None:
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(job.source, job.target)


def dynamic_tuned(job: Job) -> None:
    import onnx
    from onnxruntime.quantization import QuantType, quantize_dynamic

    with _temporary_file() as prepared:
        if job.model.encoder:
            _optimize_encoder(job, prepared)
            # Full-range signed weights saturate the 16-bit sums on AVX2.
            options = {"reduce_range": True}
        else:
            _preprocess(job, prepared)
            # A convolution's weights get only one scale, so they need all 8 bits.
            options = {"weight_type": QuantType.QUInt8}
        quantize_dynamic(
            prepared,
            job.target,
            per_channel=True,
            # Type inference stops at the optimizer's fused operators.
            extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
            **options,
        )


def static_for_speed(job: Job) -> None:
    """Tensors stay 8-bit between operators, and weights have the 7 bits that AVX2 sums fastest."""
    # Attention's masks and norms do not survive 8 bits.
    operators = [*PRODUCTS, "Relu", "MaxPool"] if job.model.has_attention else None
    _quantize_static(job, reduce_range=True, op_types_to_quantize=operators)


def static_for_accuracy(job: Job) -> None:
    """Only the products' operands are quantized, and weights have 8 bits."""
    from onnxruntime.quantization import QuantType

    _quantize_static(
        job,
        op_types_to_quantize=PRODUCTS,
        weight_type=QuantType.QUInt8,  # unsigned weights do not saturate the sums on AVX2
        extra_options={"OpTypesToExcludeOutputQuantization": PRODUCTS},
    )


def _quantize_static(job: Job, **options: Any) -> None:
    """With min/max ranges. Percentiles are no better on most of these models, and take longer."""
    from onnxruntime.quantization import QuantFormat, QuantType, quantize_static

    with _temporary_file() as prepared:
        _preprocess(job, prepared)
        quantize_static(
            prepared,
            job.target,
            _SampleReader(job.calibration),
            quant_format=QuantFormat.QDQ,
            per_channel=True,
            nodes_to_exclude=_products_without_weights(prepared),
            activation_type=QuantType.QUInt8,
            **options,
        )


def _products_without_weights(file: Path) -> list[str]:
    """Attention's, which quench leaves in float too."""
    import onnx

    graph = onnx.load(file).graph
    weights = {tensor.name for tensor in graph.initializer}
    return [x.name for x in graph.node if x.op_type == "MatMul" and x.input[1] not in weights]


def _optimize_encoder(job: Job, target: Path) -> None:
    from onnxruntime.transformers import optimizer

    assert job.model.encoder is not None
    # Level 0 leaves out only the rewrites that a session applies anyway when it loads the file.
    optimizer.optimize_model(
        str(job.source),
        model_type=job.model.encoder.model_type,
        num_heads=job.model.encoder.heads,
        hidden_size=job.model.encoder.width,
        opt_level=0,
    ).save_model_to_file(str(target))


def _preprocess(job: Job, target: Path) -> None:
    """Fixes the sizes, as they are for OpenVINO, and folds what is then constant."""
    import onnx
    from onnxruntime.quantization import quant_pre_process
    from onnxruntime.tools.onnx_model_utils import make_input_shape_fixed

    model = onnx.load(job.source)
    if job.fixes_sizes:
        for name, tensor in load_tensors(job.calibration, 1).items():
            make_input_shape_fixed(model.graph, name, list(tensor.shape))
    if next(x.version for x in model.opset_import if not x.domain) < PER_CHANNEL_OPSET:
        model = onnx.version_converter.convert_version(model, PER_CHANNEL_OPSET)
    with _temporary_file() as fixed:
        onnx.save(model, fixed)
        del model
        quant_pre_process(fixed, target, skip_symbolic_shape=True)


@contextmanager
def _temporary_file() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder) / "model.onnx"
