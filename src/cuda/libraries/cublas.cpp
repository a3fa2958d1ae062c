#include "cuda/libraries/cublas.h"

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "base/fail.h"
#include "cuda/libraries/library.h"

namespace quench::cuda {
namespace {

constexpr Status kInvalidValue = 7;
constexpr Status kNotSupported = 15;
constexpr int kTransposeFirst = 3;
constexpr int kTransposeSecond = 4;
constexpr int kFastSums = 25;
constexpr int kMostWorkspaceBytes = 1;
constexpr int kAlignmentOfFirst = 5;
constexpr int kAlignmentOfSecond = 6;
constexpr int kBatches = 5;
constexpr int kBatchStride = 6;

struct Heuristic {
  std::array<uint64_t, 8> algorithm;
  size_t workspace_bytes;
  Status status;
  float waves;
  std::array<int, 4> reserved;
};

struct Cublas {
  const char* (*error_text)(Status);
  Status (*create)(Handle*);
  Status (*destroy)(Handle);
  Status (*create_operation)(Handle*, int arithmetic, int scale_type);
  Status (*destroy_operation)(Handle);
  Status (*set_operation)(Handle, int attribute, const void*, size_t);
  Status (*create_layout)(Handle*, int type, uint64_t rows, uint64_t columns, int64_t stride);
  Status (*destroy_layout)(Handle);
  Status (*set_layout)(Handle, int attribute, const void*, size_t);
  Status (*create_preference)(Handle*);
  Status (*destroy_preference)(Handle);
  Status (*set_preference)(Handle, int attribute, const void*, size_t);
  Status (*heuristics)(Handle, Handle operation, Handle a, Handle b, Handle c, Handle d,
                       Handle preference, int wanted, Heuristic*, int* found);
  Status (*multiply)(Handle, Handle operation, const void* alpha, Address a, Handle a_layout,
                     Address b, Handle b_layout, const void* beta, Address c, Handle c_layout,
                     Address d, Handle d_layout, const void* algorithm, Address workspace,
                     size_t workspace_bytes, Handle stream);
};

Cublas open_cublas() {
  const Library library = open_component(kCublas);
  Cublas api = {};
  library.find("cublasLtGetStatusString", api.error_text);
  library.find("cublasLtCreate", api.create);
  library.find("cublasLtDestroy", api.destroy);
  library.find("cublasLtMatmulDescCreate", api.create_operation);
  library.find("cublasLtMatmulDescDestroy", api.destroy_operation);
  library.find("cublasLtMatmulDescSetAttribute", api.set_operation);
  library.find("cublasLtMatrixLayoutCreate", api.create_layout);
  library.find("cublasLtMatrixLayoutDestroy", api.destroy_layout);
  library.find("cublasLtMatrixLayoutSetAttribute", api.set_layout);
  library.find("cublasLtMatmulPreferenceCreate", api.create_preference);
  library.find("cublasLtMatmulPreferenceDestroy", api.destroy_preference);
  library.find("cublasLtMatmulPreferenceSetAttribute", api.set_preference);
  library.find("cublasLtMatmulAlgoGetHeuristic", api.heuristics);
  library.find("cublasLtMatmul", api.multiply);
  return api;
}

const Cublas& cublas() {
  static const Cublas api = open_cublas();
  return api;
}

void check_cublas(Status status) {
  if (status != 0) fail(ErrorCode::kInternal, "cuBLASLt failed: {}", cublas().error_text(status));
}

template <class... Arguments>
std::shared_ptr<void> make(const Device& device, Status (*destroy)(Handle),
                           Status (*create)(Handle*, Arguments...),
                           std::type_identity_t<Arguments>... arguments) {
  Handle handle = nullptr;
  check_cublas(create(&handle, arguments...));
  return device.own(handle, destroy);
}

template <class Value>
void set(Status (*setter)(Handle, int, const void*, size_t), const std::shared_ptr<void>& object,
         int attribute, Value value) {
  check_cublas(setter(object.get(), attribute, &value, sizeof(value)));
}

// cudaDataType
int type_code(DType element) {
  if (is_half(element)) return element == DType::kF16 ? 2 : 14;
  if (element == DType::kE4M3) return 28;
  return element == DType::kF64 ? 1 : 0;
}

// cublasComputeType_t
int arithmetic_code(const CublasOptions& options) {
  if (options.element == DType::kF32 && options.tf32) return 77;
  return options.element == DType::kF64 ? 70 : 68;
}

// 1 in the type of the sums.
const void* one_as(DType sum) {
  static constexpr float kFloat = 1;
  static constexpr double kDouble = 1;
  return sum == DType::kF64 ? static_cast<const void*>(&kDouble) : &kFloat;
}

// How the library, whose matrices are column-major, sees an operand.
struct Columns {
  int64_t length;
  int64_t count;
  int64_t stride;
  bool run_along_depth;
};

std::optional<Columns> columns_of(const StridedMatrices& matrices, int64_t lines, int64_t depth) {
  const int64_t line = lines == 1 ? depth : matrices.line;
  if (matrices.batch < 0) return std::nullopt;
  if (matrices.depth == 1 && line >= depth) return Columns{depth, lines, line, true};
  if (matrices.line == 1 && matrices.depth >= lines)
    return Columns{lines, depth, matrices.depth, false};
  return std::nullopt;
}

uint32_t alignment_of(const StridedMatrices& matrices, const Columns& columns, DType element) {
  const uint64_t bits =
      matrices.address | (matrices.batch | columns.stride) * bytes_of(element) | 256U;
  return static_cast<uint32_t>(bits & -bits);
}

}  // namespace

// It computes output' = b x a'.
struct CublasProduct::State {
  DType sum;
  std::shared_ptr<void> library;
  std::shared_ptr<void> operation;
  std::shared_ptr<void> a;
  std::shared_ptr<void> b;
  std::shared_ptr<void> output;
  std::vector<Heuristic> heuristics;
};

CublasProduct::CublasProduct(const Device& device, const CublasOptions& options,
                             const PlainProductParameters& like)
    : state_(std::make_shared<State>()) {
  const Cublas& api = cublas();
  const std::optional<Columns> a = columns_of(like.a, like.rows, like.depth);
  const std::optional<Columns> b = columns_of(like.b, like.columns, like.depth);
  if (!a || !b) return;
  const Device::Scope scope(device);
  const auto layout = [&](DType element, const Columns& columns, int64_t batch_stride) {
    auto made = make(device, api.destroy_layout, api.create_layout, type_code(element),
                     columns.length, columns.count, columns.stride);
    set<int32_t>(api.set_layout, made, kBatches, like.batches);
    if (like.batches > 1) set(api.set_layout, made, kBatchStride, batch_stride);
    return made;
  };
  const DType sum = options.element == DType::kF64 ? DType::kF64 : DType::kF32;
  State state = {.sum = sum,
                 .library = make(device, api.destroy, api.create),
                 .operation = make(device, api.destroy_operation, api.create_operation,
                                   arithmetic_code(options), type_code(sum)),
                 .a = layout(options.element, *a, like.a.batch),
                 .b = layout(options.element, *b, like.b.batch),
                 .output = layout(sum, {like.columns, like.rows, like.columns},
                                  int64_t{like.rows} * like.columns),
                 .heuristics = std::vector<Heuristic>(8)};
  set<int32_t>(api.set_operation, state.operation, kTransposeFirst, b->run_along_depth ? 1 : 0);
  set<int32_t>(api.set_operation, state.operation, kTransposeSecond, a->run_along_depth ? 0 : 1);
  const bool is_fast = options.element == DType::kE4M3 && options.fast_fp8_sums;
  set<int8_t>(api.set_operation, state.operation, kFastSums, is_fast ? 1 : 0);

  const auto preference = make(device, api.destroy_preference, api.create_preference);
  set(api.set_preference, preference, kMostWorkspaceBytes, kWorkspaceBytes);
  set(api.set_preference, preference, kAlignmentOfFirst, alignment_of(like.b, *b, options.element));
  set(api.set_preference, preference, kAlignmentOfSecond,
      alignment_of(like.a, *a, options.element));
  int found = 0;
  const Status status =
      api.heuristics(state.library.get(), state.operation.get(), state.b.get(), state.a.get(),
                     state.output.get(), state.output.get(), preference.get(),
                     state.heuristics.size(), state.heuristics.data(), &found);
  if (status != kNotSupported && status != kInvalidValue) check_cublas(status);
  state.heuristics.resize(status == 0 ? found : 0);
  state_ = std::make_shared<State>(std::move(state));
}

int CublasProduct::algorithms() const { return static_cast<int>(state_->heuristics.size()); }

void CublasProduct::launch(const Stream& stream, int algorithm, const Call& call) const {
  const State& state = *state_;
  const uint64_t zero = 0;
  const Device::Scope scope(stream.device());
  check_cublas(cublas().multiply(
      state.library.get(), state.operation.get(), one_as(state.sum), call.b, state.b.get(), call.a,
      state.a.get(), &zero, call.output, state.output.get(), call.output, state.output.get(),
      &state.heuristics.at(algorithm).algorithm, call.workspace, kWorkspaceBytes, stream.handle()));
}

}  // namespace quench::cuda
