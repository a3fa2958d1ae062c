"""ONNX Runtime's outputs for a float model, and both peers' timers at their best settings."""

import json
import logging
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import runtimes
from contender import Timer, timer_of
from environment import cache_folder, package_versions, progress, staged
from float_model import FloatModel
from samples import Tensors, load_tensors, save_tensors

# As in `quench bench`.
WARM_UP_SECONDS = 0.1
TRIAL_ROUNDS = 3
TRIAL_TURN_SECONDS = 0.05


@dataclass(frozen=True)
class Settings:
    """What a user may do for ONNX Runtime, beyond the rewrites that it applies by default."""

    fixed_sizes: bool = False  # the open sizes are given when the session is made
    optimizer: bool = False  # the file has been through the transformer optimizer


class OnnxRuntime:
    """Its outputs, its optimized file and the choice of settings are cached."""

    title = "ONNX Runtime"

    def __init__(self, model: FloatModel, source: Path, inputs: list[Path]) -> None:
        self._model = model
        self._source = source
        self._inputs = inputs
        (version,) = package_versions(("onnxruntime",)).values()
        self._folder = cache_folder(f"peers/onnxruntime-{version}")

    def outputs(self) -> list[Tensors]:
        """For each of the inputs, with default settings."""
        files = [self._cached(f"out{case}.npz") for case in range(len(self._inputs))]
        if not all(file.exists() for file in files):
            progress(f"making {files[0]}")
            session = self._session(self._source, Settings(), threads=1)
            names = [output.name for output in session.get_outputs()]
            for inputs, file in zip(self._inputs, files, strict=True):
                results = session.run(names, load_tensors(inputs))
                save_tensors(file, dict(zip(names, results, strict=True)))
        return [load_tensors(file) for file in files]

    def best_settings(self) -> Settings:
        file = self._cached("settings.json")
        if not file.exists():
            progress(f"making {file}")
            with staged(file) as target:
                target.write_text(json.dumps(asdict(self._try_settings())))
        return Settings(**json.loads(file.read_text()))

    def timer(self, threads: int) -> Timer:
        settings = self.best_settings()
        file = self._source
        if settings.optimizer:
            file = self._cached("optimized.onnx")
            if not file.exists():
                with staged(file) as target:
                    self._optimize(target)
        return timer_of(self._bound_call(self._session(file, settings, threads)), WARM_UP_SECONDS)

    def _cached(self, suffix: str) -> Path:
        return self._folder / f"{self._model.name}.{suffix}"

    def _try_settings(self) -> Settings:
        """Goes by CPU time on one thread, which other processes disturb least."""
        candidates = [Settings()]
        if self._open_sizes():
            candidates.append(Settings(fixed_sizes=True))
        with tempfile.TemporaryDirectory() as folder:
            optimized = Path(folder) / "optimized.onnx"
            if self._model.optimizer_type:
                self._optimize(optimized)
                candidates.append(Settings(fixed_sizes=True, optimizer=True))
            if len(candidates) == 1:
                return candidates[0]
            calls = {
                x: self._bound_call(self._session(optimized if x.optimizer else self._source, x, 1))
                for x in candidates
            }
        seconds: dict[Settings, list[float]] = {x: [] for x in candidates}
        for _ in range(TRIAL_ROUNDS):
            for settings, call in calls.items():
                deadline = time.thread_time() + TRIAL_TURN_SECONDS
                while (start := time.thread_time()) < deadline:
                    call()
                    seconds[settings].append(time.thread_time() - start)
        return min(candidates, key=lambda settings: min(seconds[settings]))

    def _optimize(self, target: Path) -> None:
        from onnxruntime.transformers import optimizer

        logging.disable(logging.WARNING)
        with redirect_stdout(sys.stderr):
            optimizer.optimize_model(
                str(self._source), model_type=self._model.optimizer_type, opt_level=0
            ).save_model_to_file(str(target))

    def _open_sizes(self) -> dict[str, int]:
        """The value of each named size in the timed inputs."""
        import onnx

        inputs = load_tensors(self._inputs[0])
        return {
            axis.dim_param: size
            for value in onnx.load(self._source, load_external_data=False).graph.input
            if value.name in inputs
            for axis, size in zip(
                value.type.tensor_type.shape.dim, inputs[value.name].shape, strict=True
            )
            if axis.dim_param
        }

    def _session(self, file: Path, settings: Settings, threads: int) -> Any:
        """Workers spin between calls, as tiny models need. They stop in the pause between turns."""
        import onnxruntime

        options = runtimes.onnxruntime_options(threads)
        if settings.fixed_sizes:
            for name, size in self._open_sizes().items():
                options.add_free_dimension_override_by_name(name, size)
        model = _with_constant_weights(file)
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def _bound_call(self, session: Any) -> Callable[[], object]:
        """A run that converts and allocates nothing in Python."""
        binding = session.io_binding()
        for name, tensor in load_tensors(self._inputs[0]).items():
            binding.bind_cpu_input(name, tensor)
        for output in session.get_outputs():
            binding.bind_output(output.name)
        # The public method's checks add 1 to 2 microseconds, and the smallest model takes 30.
        return lambda: session._sess.run_with_iobinding(binding._iobinding, None)


class OpenVino:
    title = "OpenVINO"

    def __init__(self, source: Path, inputs: list[Path]) -> None:
        self._source = source
        self._inputs = load_tensors(inputs[0])

    def timer(self, threads: int) -> Timer:
        shapes = {name: list(tensor.shape) for name, tensor in self._inputs.items()}
        request = runtimes.openvino_request(self._source, threads, shapes)
        request.infer(self._inputs)  # the request keeps them
        return timer_of(lambda: request.infer(share_outputs=True), WARM_UP_SECONDS)


def _with_constant_weights(file: Path) -> Path | bytes:
    """ONNX Runtime folds and packs no weight that is also listed as an input, as in old exports."""
    import onnx

    model = onnx.load(file, load_external_data=False)
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    # Up to version 3 the format lists every weight, and ONNX Runtime takes them as constants.
    if model.ir_version <= 3 or len(inputs) == len(model.graph.input):
        return file
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    onnx.load_external_data_for_model(model, str(file.parent))
    return bytes(model.SerializeToString())
