// Compiled models, and running them.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "quench/data.h"

namespace quench {

class Trace;
struct GenerateOptions;

using Tokens = std::vector<int64_t>;

struct TensorInfo {
  std::string name;
  DType dtype = DType::kF32;
  // A number, or an expression in the sizes that are left open, such as "tokens".
  std::vector<std::variant<int64_t, std::string>> shape;
};

// One kernel launch.
struct StepInfo {
  std::string kernel;
  // What is fused into it, in order.
  std::string ops;
  // Of its product's operands ("f32", "int8", ...), or of its arithmetic if it has no product.
  std::string precision;
  int64_t rows = 0;
  int64_t columns = 0;
  // Multiply-adds of its product.
  int64_t macs = 0;
  // The names of the ONNX nodes, and of the modules where the exporter noted them.
  std::vector<std::string> sources;
  std::vector<std::string> modules;
  // Where it runs: "cpu" or "cuda".
  std::string device = "cpu";
};

// Sizes for a model's open axes, by symbol or as whole input shapes.
struct Sizes {
  std::map<std::string, int64_t> dims;
  std::map<std::string, Extents> shapes;
};

// Immutable, and cheap to copy. Any number of sessions may share one.
class Model {
 public:
  // Maps a .qnch file, which must not be written to while the model lives. Replacing it is safe.
  // `device` is cpu, cuda or cuda:N; by default it is of the kind that the file was compiled for.
  // If that is a GPU and there is none, the model can be inspected but not run.
  // A graph that CompileOptions::dump wrote loads too, as it stands and untuned.
  static Model load(const std::filesystem::path& path, std::string_view device = {});
  // Whether `path` starts as a .qnch file or a dumped graph does.
  static bool is_compiled_file(const std::filesystem::path& path);

  // `path` is replaced only once the new file is whole. Returns its size in bytes. For a GPU, this
  // compiles the kernels that the file is to hold, if no run or tuning has yet.
  size_t save(const std::filesystem::path& path) const;

  std::vector<TensorInfo> inputs() const;
  std::vector<TensorInfo> outputs() const;
  const std::string& target() const;
  const std::string& quant() const;
  // The mask input whose padding it skips, or nothing.
  const std::string& ragged() const;
  // "cpu" or "cuda:N".
  std::string device() const;
  // The CPU and instruction set, or the GPU, that it runs on here.
  const std::string& machine() const;
  // What a user should know about running it here, such as tuning that was made on another CPU.
  const std::vector<std::string>& notes() const;

  // In the order and the types of inputs(), from any width of float or integer that fits.
  std::vector<Tensor> converted_inputs(const Record& inputs) const;
  // Seeded inputs that the model accepts; sizes that are not given are small.
  Record sample_inputs(const Sizes& sizes = {}) const;
  // The steps that would run on these inputs, and those of branches that would not. Where sizes
  // depend on the data, this runs the model. 0 threads means all that are available.
  std::vector<StepInfo> steps(const Record& inputs, int threads = 0) const;

  // As Generator::generate. A Generator that is kept saves preparing the model for each call.
  std::vector<Tokens> generate(std::vector<Tokens> prompts, const GenerateOptions& options) const;

  struct State;
  explicit Model(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  const State& state() const { return *state_; }

 private:
  std::shared_ptr<const State> state_;
};

// The threads and the memory for running a model. For one caller at a time.
class Session {
 public:
  // 0 threads means all that are available.
  explicit Session(const Model& model, int threads = 0);
  Session(Session&& other) noexcept;
  Session& operator=(Session&& other) noexcept;
  ~Session();

  int threads() const;

  // From now on, until it is called with null, runs are added to `trace`, which must live as long.
  // On a GPU such a run waits for each step.
  void record_in(const Trace* trace);

  // A run can end between two steps, and between two iterations of a loop; the session stays
  // usable. From now on, one that takes longer than `seconds` fails with kCancelled.
  void set_deadline(std::optional<double> seconds);
  // Fails the run in progress in that way, or else the next. Any thread may call it.
  void cancel();
  // Is called about every 50 ms of a long run, which ends with whatever it throws.
  void poll_with(std::function<void()> poll);

  // Takes inputs of the exact types, in the order of Model::inputs(). The outputs lie in the
  // session's memory until its next run. A run at shapes that were seen lately allocates nothing,
  // unless it is given those outputs, which it must then copy.
  std::span<const Tensor> run(std::span<const Tensor> inputs);

  // As that, but each output goes to the caller's tensor, which must have its type and shape; or
  // else to a new one. If one does not fit, none is written. At shapes that were seen lately, the
  // CPU computes them in place, unless the model has control flow or sizes that depend on the data.
  void run(std::span<const Tensor> inputs, std::span<std::optional<Tensor>> outputs);

  // Takes inputs by name, in any width of float or integer that fits. The outputs are the caller's.
  Record run(const Record& inputs);

  // For a model on a GPU: as the first run(), but the tensors' elements are in the GPU's memory,
  // and the work is put in `stream`, a CUstream or cudaStream_t of its primary context. This waits
  // only where the host has a part in the model. If `outputs` are given, the results are copied
  // there too.
  std::span<const Tensor> run_on_device(std::span<const Tensor> inputs, void* stream,
                                        std::span<Tensor> outputs = {});
  // Waits for such runs, and fails if one met a bad index or an error of the GPU. Without this, a
  // later run fails.
  void wait();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace quench
