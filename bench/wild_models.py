"""Small trained models as their authors published them, in the data folder's onnx_wild/."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from float_model import FloatModel, RefusedModel
from media import BYTES, SAMPLE_RATE, SIGNED_UNIT, UNIT, ImageBatch, Scaling, images, noise, speech
from samples import Tensor, Tensors, load_tensors

MakeInputs = Callable[[Path, int], Tensors]


def _folder(data: Path, name: str) -> Path:
    return data / "onnx_wild" / name


def _file(name: str) -> Callable[[Path], Path]:
    return lambda data: _folder(data, name) / "model.onnx"


def _model(name: str, make_inputs: MakeInputs, *, openvino: bool = False) -> FloatModel:
    return FloatModel(name, _file(name), make_inputs, openvino=openvino)


def _photos(name: str, scaling: Scaling, *batches: ImageBatch) -> MakeInputs:
    return lambda data, case: {name: images(data / "coco", 3 + case, batches[case], scaling)}


def _features(name: str, *shapes: tuple[int, ...]) -> MakeInputs:
    return lambda _, case: {name: noise(case, shapes[case], 0.5)}


def _spectrum(data: Path, case: int) -> Tensor:
    """Of a frame one second into a clip."""
    frame = speech(data, case, 1, SAMPLE_RATE + 512)[0, SAMPLE_RATE:]
    return np.fft.rfft(frame).astype(np.complex64)


def _mnist(data: Path, case: int) -> Tensors:
    import onnx

    file = _folder(data, "mnist_cntk") / f"test_data_set_{case}" / "input_0.pb"
    return {"Input3": onnx.numpy_helper.to_array(onnx.load_tensor(file))}


def _silero(data: Path, case: int) -> Tensors:
    """The two sample rates take the two branches of the model's outer If."""
    batch, rate = ((1, 16000), (3, 8000))[case]
    chunk = speech(data, case, batch, SAMPLE_RATE + 576)[:, SAMPLE_RATE :: SAMPLE_RATE // rate]
    return {
        "input": np.ascontiguousarray(chunk),
        "state": noise(case, (2, batch, 128), 0.1),
        "sr": np.array(rate, dtype=np.int64),
    }


def _basic_pitch(data: Path, case: int) -> Tensors:
    return {"serving_default_input_2:0": speech(data, case, 1 + case, 43844)[..., np.newaxis]}


def _dtln(data: Path, case: int) -> Tensors:
    return {
        "input_2": np.abs(_spectrum(data, case)).reshape(1, 1, 257),
        "input_3": noise(case, (1, 2, 128, 2), 0.1),
    }


def _gtcrn(data: Path, case: int) -> Tensors:
    return {
        "mix": _spectrum(data, case).view(np.float32).reshape(1, 257, 1, 2),
        "conv_cache": noise(case, (2, 1, 16, 16, 33), 0.1),
        "tra_cache": noise(case + 2, (2, 3, 1, 1, 16), 0.1),
        "inter_cache": noise(case + 4, (2, 1, 33, 16), 0.1),
    }


def _hand_history(_: Path, case: int) -> Tensors:
    """Random walks of 16 points. The only output is a class, so the second batch is large."""
    batch = (1, 64)[case]
    walks = noise(case, (batch, 16, 2), 0.03).cumsum(axis=1)
    return {"input": walks.reshape(batch, 32), "score_threshold": np.array(0.5, dtype=np.float32)}


def _lightgbm(data: Path, case: int) -> Tensors:
    """Rows scattered around the one that comes with the model."""
    row = load_tensors(_folder(data, "tract_lgbm_classifier_tensor") / "io.npz")["input"]
    return {"input": row * (1 + noise(case, ((1, 64)[case], 13), 0.4))}


WILD_MODELS: tuple[FloatModel | RefusedModel, ...] = (
    _model("mnist_cntk", _mnist),
    _model(
        "ultraface_rfb320",
        _photos("input", SIGNED_UNIT, (1, 240, 320), (1, 240, 320)),
        openvino=True,
    ),
    _model("yunet_n_dynamic", _photos("input", BYTES, (1, 320, 320), (2, 224, 416)), openvino=True),
    _model("fastestdet", _photos("input.1", UNIT, (1, 352, 352), (1, 352, 352)), openvino=True),
    _model("ppocr_cls", _photos("x", SIGNED_UNIT, (1, 48, 192), (3, 48, 256))),
    _model("st_mobilenet_v2_05", _photos("input_1:0", SIGNED_UNIT, (1, 128, 128), (3, 128, 128))),
    _model("st_yamnet_256", _features("input_1", (1, 1, 64, 96), (3, 1, 64, 96))),
    _model("silero_vad", _silero),
    _model("basic_pitch", _basic_pitch),
    _model("dtln_1", _dtln),
    _model("gtcrn_stream", _gtcrn),
    _model("dnsmos_p808", _features("input_1", (1, 900, 120), (2, 900, 120)), openvino=True),
    _model("hand_history_lstm", _hand_history),
    _model("tract_lgbm_classifier_tensor", _lightgbm),
    RefusedModel("espcn_subpixel_quant", _file("espcn_subpixel_quant"), "Quant"),
    RefusedModel("sklearn_randomforest", _file("sklearn_randomforest"), "TreeEnsembleClassifier"),
)
