#include "cuda/libraries/cudnn.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <vector>

#include "base/fail.h"
#include "cuda/libraries/library.h"

namespace quench::cuda {
namespace {

constexpr int kChannelsLast = 1;
constexpr int kCrossCorrelation = 1;
constexpr int kTensorCores = 1;
constexpr int kNoTensorCores = 3;
// Implicit GEMM with precomputed indices. FFT and Winograd would spread a NaN.
constexpr int kAlgorithm = 1;

struct Cudnn {
  size_t (*version)();
  const char* (*error_text)(Status);
  Status (*create)(Handle*);
  Status (*destroy)(Handle);
  Status (*set_stream)(Handle, Handle stream);
  Status (*create_tensor)(Handle*);
  Status (*destroy_tensor)(Handle);
  Status (*set_tensor)(Handle, int type, int rank, const int* sizes, const int* strides);
  Status (*create_filter)(Handle*);
  Status (*destroy_filter)(Handle);
  Status (*set_filter)(Handle, int type, int format, int rank, const int* sizes);
  Status (*create_operation)(Handle*);
  Status (*destroy_operation)(Handle);
  Status (*set_operation)(Handle, int axes, const int* pads, const int* strides,
                          const int* dilations, int mode, int sum_type);
  Status (*set_groups)(Handle, int);
  Status (*set_arithmetic)(Handle, int);
  Status (*workspace_bytes)(Handle, Handle x, Handle filter, Handle operation, Handle y,
                            int algorithm, size_t*);
  Status (*convolve)(Handle, const float* alpha, Handle x_layout, Address x, Handle filter,
                     Address weights, Handle operation, int algorithm, Address workspace,
                     size_t workspace_bytes, const float* beta, Handle y_layout, Address y);
};

Cudnn open_cudnn() {
  const Library library = open_component(kCudnn);
  Cudnn api = {};
  library.find("cudnnGetVersion", api.version);
  library.find("cudnnGetErrorString", api.error_text);
  library.find("cudnnCreate", api.create);
  library.find("cudnnDestroy", api.destroy);
  library.find("cudnnSetStream", api.set_stream);
  library.find("cudnnCreateTensorDescriptor", api.create_tensor);
  library.find("cudnnDestroyTensorDescriptor", api.destroy_tensor);
  library.find("cudnnSetTensorNdDescriptor", api.set_tensor);
  library.find("cudnnCreateFilterDescriptor", api.create_filter);
  library.find("cudnnDestroyFilterDescriptor", api.destroy_filter);
  library.find("cudnnSetFilterNdDescriptor", api.set_filter);
  library.find("cudnnCreateConvolutionDescriptor", api.create_operation);
  library.find("cudnnDestroyConvolutionDescriptor", api.destroy_operation);
  library.find("cudnnSetConvolutionNdDescriptor", api.set_operation);
  library.find("cudnnSetConvolutionGroupCount", api.set_groups);
  library.find("cudnnSetConvolutionMathType", api.set_arithmetic);
  library.find("cudnnGetConvolutionForwardWorkspaceSize", api.workspace_bytes);
  library.find("cudnnConvolutionForward", api.convolve);
  return api;
}

const Cudnn& cudnn() {
  static const Cudnn api = open_cudnn();
  return api;
}

void check_cudnn(Status status) {
  if (status != 0) fail(ErrorCode::kUnsupported, "cuDNN failed: {}", cudnn().error_text(status));
}

std::shared_ptr<void> make(const Device& device, Status (*create)(Handle*),
                           Status (*destroy)(Handle)) {
  Handle handle = nullptr;
  check_cudnn(create(&handle));
  return device.own(handle, destroy);
}

// cudnnDataType_t
int type_code(DType element) {
  if (element == DType::kF32) return 0;
  return element == DType::kF16 ? 2 : 9;
}

// One number for each spatial axis, outermost first, after `sizes`. The library takes two or three.
template <class Function>
std::vector<int> along_axes(const Geometry& geometry, const Function& size_of_axis,
                            std::vector<int> sizes = {}) {
  const SlidingAxis& outermost = geometry.axes[2];
  for (int i = outermost.size == 1 && extent_of(outermost) == 1 ? 1 : 2; i >= 0; --i) {
    sizes.push_back(std::invoke(size_of_axis, geometry.axes[i]));
  }
  return sizes;
}

// `sizes` are [N, C, spatial..], though the channels are stored last.
std::shared_ptr<void> describe(const Device& device, DType element, const std::vector<int>& sizes) {
  std::vector<int> strides(sizes.size(), 1);
  int stride = sizes[1];
  for (size_t i = sizes.size() - 1; i >= 2; stride *= sizes[i--]) strides[i] = stride;
  strides[0] = stride;
  std::shared_ptr<void> tensor = make(device, cudnn().create_tensor, cudnn().destroy_tensor);
  check_cudnn(cudnn().set_tensor(tensor.get(), type_code(element), static_cast<int>(sizes.size()),
                                 sizes.data(), strides.data()));
  return tensor;
}

std::shared_ptr<void> describe_weights(const Device& device,
                                       const CudnnConvolution::Problem& problem) {
  const std::vector<int> sizes =
      along_axes(problem.geometry, [](const SlidingAxis& axis) { return axis.kernel.value; },
                 {problem.columns, problem.geometry.channels / problem.groups});
  std::shared_ptr<void> filter = make(device, cudnn().create_filter, cudnn().destroy_filter);
  check_cudnn(cudnn().set_filter(filter.get(), type_code(problem.element), kChannelsLast,
                                 static_cast<int>(sizes.size()), sizes.data()));
  return filter;
}

std::shared_ptr<void> describe_operation(const Device& device,
                                         const CudnnConvolution::Problem& problem) {
  const Cudnn& api = cudnn();
  const std::vector<int> pads = along_axes(problem.geometry, &SlidingAxis::pad);
  std::shared_ptr<void> operation = make(device, api.create_operation, api.destroy_operation);
  check_cudnn(api.set_operation(operation.get(), static_cast<int>(pads.size()), pads.data(),
                                along_axes(problem.geometry, &SlidingAxis::stride).data(),
                                along_axes(problem.geometry, &SlidingAxis::dilation).data(),
                                kCrossCorrelation, type_code(DType::kF32)));
  check_cudnn(api.set_groups(operation.get(), problem.groups));
  const bool is_true_f32 = problem.element == DType::kF32 && !problem.tf32;
  check_cudnn(api.set_arithmetic(operation.get(), is_true_f32 ? kNoTensorCores : kTensorCores));
  return operation;
}

// Of the input, the weights and the sums.
std::array<double, 3> count_elements(const CudnnConvolution::Problem& problem) {
  const Geometry& geometry = problem.geometry;
  double inputs = static_cast<double>(geometry.batch) * geometry.channels;
  for (const SlidingAxis& axis : geometry.axes) inputs *= axis.size;
  const double columns = problem.columns;
  return {inputs, columns * count_taps(geometry) * geometry.channels / problem.groups,
          columns * count_outputs(geometry)};
}

}  // namespace

int cudnn_version() { return static_cast<int>(cudnn().version()); }

struct CudnnConvolution::State {
  std::shared_ptr<void> library;
  std::shared_ptr<void> x;
  std::shared_ptr<void> weights;
  std::shared_ptr<void> operation;
  std::shared_ptr<void> sums;
  size_t workspace_bytes = 0;
  // The library's handle holds a stream.
  std::mutex launching;
};

bool CudnnConvolution::suits(const Problem& problem) {
  // It pads both ends alike.
  const auto has_same_outputs = [](const SlidingAxis& axis) {
    const int64_t spare = axis.size + 2 * int64_t{axis.pad} - extent_of(axis);
    return axis.pad >= 0 && spare >= 0 && spare < axis.stride;
  };
  return (problem.element == DType::kF32 || is_half(problem.element)) &&
         std::ranges::all_of(problem.geometry.axes, has_same_outputs) &&
         std::ranges::all_of(count_elements(problem),
                             [](double count) { return count > 0 && count < 0x1p31; });
}

CudnnConvolution::CudnnConvolution(const Device& device, const Problem& problem)
    : state_(std::make_shared<State>()) {
  const Geometry& geometry = problem.geometry;
  const auto outputs = [](const SlidingAxis& axis) { return axis.outputs.value; };
  const Device::Scope scope(device);
  State& state = *state_;
  state.library = make(device, cudnn().create, cudnn().destroy);
  state.x = describe(device, problem.element,
                     along_axes(geometry, &SlidingAxis::size, {geometry.batch, geometry.channels}));
  state.weights = describe_weights(device, problem);
  state.operation = describe_operation(device, problem);
  state.sums = describe(device, problem.element,
                        along_axes(geometry, outputs, {geometry.batch, problem.columns}));
  check_cudnn(cudnn().workspace_bytes(state.library.get(), state.x.get(), state.weights.get(),
                                      state.operation.get(), state.sums.get(), kAlgorithm,
                                      &state.workspace_bytes));

  const Stream stream(device);
  std::vector<Buffer> arrays;
  for (const double count : count_elements(problem)) {
    const Buffer& array =
        arrays.emplace_back(device, static_cast<size_t>(count) * size_of(problem.element));
    stream.fill(array.address(), std::byte{0}, array.bytes());
  }
  const Buffer workspace(device, state.workspace_bytes);
  launch(stream,
         {arrays[0].address(), arrays[1].address(), arrays[2].address(), workspace.address()});
  stream.synchronize();
}

size_t CudnnConvolution::workspace_bytes() const { return state_->workspace_bytes; }

void CudnnConvolution::launch(const Stream& stream, const Call& call) const {
  State& state = *state_;
  const float one = 1;
  const float zero = 0;
  const Device::Scope scope(stream.device());
  const std::scoped_lock lock(state.launching);
  check_cudnn(cudnn().set_stream(state.library.get(), stream.handle()));
  check_cudnn(cudnn().convolve(state.library.get(), &one, state.x.get(), call.x,
                               state.weights.get(), call.weights, state.operation.get(), kAlgorithm,
                               call.workspace, state.workspace_bytes, &zero, state.sums.get(),
                               call.sums));
}

}  // namespace quench::cuda
