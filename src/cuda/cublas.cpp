#include "cuda/cublas.h"

#include <array>
#include <vector>

#include "base/fail.h"
#include "cuda/library.h"

namespace quench::cuda {
namespace {

constexpr Status kInvalidValue = 7;
constexpr Status kNotSupported = 15;
constexpr int kTransposeFirst = 3;
constexpr int kFastSums = 25;
constexpr int kMostWorkspaceBytes = 1;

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
  const Library library =
      open_component({.title = "cuBLASLt", .stem = "cublasLt", .package = "cublas"});
  Cublas api = {};
  library.find("cublasLtGetStatusString", api.error_text);
  library.find("cublasLtCreate", api.create);
  library.find("cublasLtDestroy", api.destroy);
  library.find("cublasLtMatmulDescCreate", api.create_operation);
  library.find("cublasLtMatmulDescDestroy", api.destroy_operation);
  library.find("cublasLtMatmulDescSetAttribute", api.set_operation);
  library.find("cublasLtMatrixLayoutCreate", api.create_layout);
  library.find("cublasLtMatrixLayoutDestroy", api.destroy_layout);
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

// cudaDataType, in the order of DType. Booleans have none.
int type_code(DType element) {
  constexpr std::array kCodes = {0, 1, 2, 14, 3, 20, 10, 24, 8, 22, 12, 26, -1, 28};
  return kCodes.at(static_cast<size_t>(element));
}

DType sum_of(DType element) {
  if (element == DType::kF64) return element;
  return element == DType::kI8 ? DType::kI32 : DType::kF32;
}

// cublasComputeType_t
int arithmetic_code(const Product& product) {
  if (product.element == DType::kF32 && product.tf32) return 77;
  const DType sum = sum_of(product.element);
  return sum == DType::kF32 ? 68 : sum == DType::kF64 ? 70 : 72;
}

// 1 in the type of the sums.
const void* one_as(DType sum) {
  static constexpr float kFloat = 1;
  static constexpr double kDouble = 1;
  static constexpr int32_t kInteger = 1;
  if (sum == DType::kF32) return &kFloat;
  return sum == DType::kF64 ? static_cast<const void*>(&kDouble) : &kInteger;
}

}  // namespace

// The library's matrices are column-major, so it computes output' = weights x activations'.
struct CublasProduct::State {
  DType sum;
  std::shared_ptr<void> library;
  std::shared_ptr<void> operation;
  std::shared_ptr<void> weights;
  std::shared_ptr<void> activations;
  std::shared_ptr<void> output;
  std::vector<Heuristic> heuristics;
};

CublasProduct::CublasProduct(const Device& device, const Product& product, int64_t rows,
                             DType output) {
  const Cublas& api = cublas();
  const Device::Scope scope(device);
  const auto layout = [&](DType element, int64_t length, int64_t count) {
    return make(device, api.destroy_layout, api.create_layout, type_code(element), length, count,
                length);
  };
  const DType sum = sum_of(product.element);
  State state = {.sum = sum,
                 .library = make(device, api.destroy, api.create),
                 .operation = make(device, api.destroy_operation, api.create_operation,
                                   arithmetic_code(product), type_code(sum)),
                 .weights = layout(product.element, product.depth, product.columns),
                 .activations = layout(product.element, product.depth, rows),
                 .output = layout(output, product.columns, rows),
                 .heuristics = std::vector<Heuristic>(8)};
  const int32_t transpose = 1;
  check_cublas(
      api.set_operation(state.operation.get(), kTransposeFirst, &transpose, sizeof(transpose)));
  const int8_t fast = product.element == DType::kE4M3 && product.fast_fp8_sums ? 1 : 0;
  check_cublas(api.set_operation(state.operation.get(), kFastSums, &fast, sizeof(fast)));

  const auto preference = make(device, api.destroy_preference, api.create_preference);
  check_cublas(api.set_preference(preference.get(), kMostWorkspaceBytes, &kWorkspaceBytes,
                                  sizeof(kWorkspaceBytes)));
  int found = 0;
  const Status status =
      api.heuristics(state.library.get(), state.operation.get(), state.weights.get(),
                     state.activations.get(), state.output.get(), state.output.get(),
                     preference.get(), state.heuristics.size(), state.heuristics.data(), &found);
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
      state.library.get(), state.operation.get(), one_as(state.sum), call.weights,
      state.weights.get(), call.activations, state.activations.get(), &zero, call.output,
      state.output.get(), call.output, state.output.get(),
      &state.heuristics.at(algorithm).algorithm, call.workspace, kWorkspaceBytes, stream.handle()));
}

}  // namespace quench::cuda
