#include "cuda/source.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/text.h"

namespace quench::cuda {
namespace {

// A struct for each array, and a tuple of them.
std::string declare(std::string_view kind, const std::vector<Array>& arrays) {
  constexpr std::array kSpans = {"kOne", "kPerRow", "kPerColumn", "kPerElement", "kPointer"};
  std::string text;
  std::string names;
  for (size_t i = 0; i < arrays.size(); ++i) {
    const Array& array = arrays[i];
    text += fmt::format("  struct {}{} : Array<{}, Span::{}, {}, {}, {}> {{", kind, i,
                        stored_type(array.element), kSpans.at(static_cast<size_t>(array.span)),
                        array.alignment, array.start.empty(), array.is_constant);
    if (!array.start.empty()) {
      text += fmt::format(
          "\n    static QUENCH_INLINE i64 start(const FunctorArguments& arguments, auto row) {{"
          "\n      return {};\n    }}\n  ",
          array.start);
    }
    text += "};\n";
    names += fmt::format("{}{}{}", i > 0 ? ", " : "", kind, i);
  }
  return fmt::format("{}  using {}s = Tuple<{}>;", text, kind, names);
}

Source instantiate(std::string_view kernel, const Gpu& gpu, const Config& config,
                   const Functor& functor, std::string_view signature) {
  if (functor.operands.size() > kMaxOperands || functor.outputs.size() > kMaxOutputs) {
    fail(ErrorCode::kUnsupported,
         "a functor has {} operands and {} outputs, but a kernel takes at most {} and {}",
         functor.operands.size(), functor.outputs.size(), kMaxOperands, kMaxOutputs);
  }
  return {std::string(kernel),
          fmt::format(R"(#define QUENCH_ARCHITECTURE {}
#include "functor.cuh"

namespace quench::cuda {{

struct Config {{
{}}};

struct Functor {{
{}
{}
  static QUENCH_INLINE {}, const FunctorArguments& arguments) {{
{}
  }}
}};

}}  // namespace quench::cuda

#include "{}.cuh"
)",
                      gpu.architecture, config.text(), declare("Operand", functor.operands),
                      declare("Output", functor.outputs), signature, functor.body, kernel)};
}

}  // namespace

std::string_view stored_type(DType dtype) {
  return name_of(dtype == DType::kBool ? DType::kU8 : dtype);
}

Config& Config::type(std::string_view name, DType element) {
  text_ += fmt::format("  using {} = {};\n", name, stored_type(element));
  return *this;
}

Config& Config::integer(std::string_view name, int64_t value) {
  text_ += fmt::format("  static constexpr int {} = {};\n", name, value);
  return *this;
}

Config& Config::flag(std::string_view name, bool value) {
  text_ += fmt::format("  static constexpr bool {} = {};\n", name, value);
  return *this;
}

Config& Config::real(std::string_view name, float value) {
  if (!std::isfinite(value)) {
    fail(ErrorCode::kUnsupported, "a kernel's constant {} is {}, but must be finite", name, value);
  }
  text_ += fmt::format("  static constexpr float {} = {:.8e}f;\n", name, value);
  return *this;
}

Source instantiate_with_epilogue(std::string_view kernel, const Gpu& gpu, const Config& config,
                                 const Functor& epilogue) {
  check_epilogue(epilogue);
  return instantiate(kernel, gpu, config, epilogue, "auto apply(auto sum, const auto& x");
}

Source instantiate_without_functor(std::string_view kernel, const Gpu& gpu, const Config& config) {
  return instantiate(kernel, gpu, config, {}, "void apply(auto& row");
}

Source instantiate_rows(const Gpu& gpu, const Config& config, const Functor& functor) {
  for (const Array& output : functor.outputs) {
    if (output.span != Span::kPerElement && output.span != Span::kPerRow) {
      fail(ErrorCode::kInvalidArgument, "a row kernel's outputs must be per element or per row");
    }
  }
  return instantiate("rows", gpu, config, functor, "void apply(auto& row");
}

int epilogue_shared_bytes(const Functor& epilogue, int width) {
  return std::max(16, width * operand_bytes(epilogue, Span::kPerColumn));
}

}  // namespace quench::cuda
