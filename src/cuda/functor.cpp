#include "cuda/functor.h"

#include <algorithm>

#include "base/fail.h"

namespace quench::cuda {
namespace {

void check_address(const Array& array, Address address, std::string_view what) {
  if (address == 0) fail(ErrorCode::kInvalidArgument, "{} is missing", what);
  check_aligned(address, what, std::min(16, array.alignment * bytes_of(array.element)));
}

}  // namespace

int operand_bytes(const Functor& functor, Span span) {
  int bytes = 0;
  for (const Array& operand : functor.operands) {
    if (operand.span == span) bytes += bytes_of(operand.element);
  }
  return bytes;
}

int longest_run(const Functor& functor, int64_t columns) {
  int run = kLongestRun;
  for (const Array& output : functor.outputs) {
    if (output.span == Span::kPerElement) run = std::min(run, 16 / bytes_of(output.element));
  }
  while (columns % run != 0) run /= 2;
  return run;
}

void check_epilogue(const Functor& epilogue) {
  const auto is_per_element = [](const Array& output) { return output.span == Span::kPerElement; };
  if (epilogue.outputs.empty() || !std::ranges::all_of(epilogue.outputs, is_per_element)) {
    fail(ErrorCode::kInvalidArgument, "an epilogue must have outputs, all per element");
  }
}

void check_arguments(const Functor& functor, const FunctorArguments& arguments) {
  for (size_t i = 0; i < functor.operands.size(); ++i) {
    check_address(functor.operands[i], arguments.operands[i],
                  fmt::format("the address of operand {}", i));
  }
  for (size_t i = 0; i < functor.outputs.size(); ++i) {
    check_address(functor.outputs[i], arguments.outputs[i],
                  fmt::format("the address of output {}", i));
  }
}

int checked_size(int64_t size, std::string_view what) {
  constexpr int64_t kLargest = int64_t{1} << 30;
  if (size < 0 || size > kLargest) {
    fail(ErrorCode::kUnsupported, "the number of {} is {}, but GPU kernels take 0 to {}", what,
         size, kLargest);
  }
  return static_cast<int>(size);
}

void check_aligned(int64_t bytes, std::string_view what, int multiple) {
  if (bytes % multiple != 0) {
    fail(ErrorCode::kInvalidArgument, "{} is {} bytes past a multiple of {}", what,
         bytes & (multiple - 1), multiple);
  }
}

}  // namespace quench::cuda
