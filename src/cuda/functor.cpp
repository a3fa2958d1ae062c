#include "cuda/functor.h"

#include "base/fail.h"

namespace quench::cuda {
namespace {

void check_address(Address address, std::string_view what) {
  if (address == 0) fail(ErrorCode::kInvalidArgument, "{} is missing", what);
  check_aligned(address, what);
}

}  // namespace

int operand_bytes(const Functor& functor, Span span) {
  int bytes = 0;
  for (const Array& operand : functor.operands) {
    if (operand.span == span) bytes += bytes_of(operand.element);
  }
  return bytes;
}

void check_epilogue(const Functor& epilogue) {
  if (epilogue.outputs.size() != 1 || epilogue.outputs[0].span != Span::kPerElement) {
    fail(ErrorCode::kInvalidArgument, "an epilogue must have one output, per element");
  }
}

void check_arguments(const Functor& functor, const FunctorArguments& arguments) {
  for (size_t i = 0; i < functor.operands.size(); ++i) {
    check_address(arguments.operands[i], fmt::format("the address of operand {}", i));
  }
  for (size_t i = 0; i < functor.outputs.size(); ++i) {
    check_address(arguments.outputs[i], fmt::format("the address of output {}", i));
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

void check_aligned(int64_t bytes, std::string_view what) {
  if (bytes % 16 != 0) {
    fail(ErrorCode::kInvalidArgument, "{} is {} bytes past a multiple of 16", what, bytes & 15);
  }
}

}  // namespace quench::cuda
