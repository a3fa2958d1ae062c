#include "arrays.h"

#include <fmt/core.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>

#include <algorithm>
#include <optional>

#include "quench/error.h"

namespace quench::python {
namespace {

using Code = nb::dlpack::dtype_code;
using Array = nb::ndarray<nb::ro>;

// DLPack's number for float8_e4m3fn.
constexpr auto kFloat8Code = static_cast<Code>(10);

constexpr std::pair<DType, Code> kCodes[] = {
    {DType::kF32, Code::Float},   {DType::kF64, Code::Float}, {DType::kF16, Code::Float},
    {DType::kBF16, Code::Bfloat}, {DType::kI8, Code::Int},    {DType::kI16, Code::Int},
    {DType::kI32, Code::Int},     {DType::kI64, Code::Int},   {DType::kU8, Code::UInt},
    {DType::kU16, Code::UInt},    {DType::kU32, Code::UInt},  {DType::kU64, Code::UInt},
    {DType::kBool, Code::Bool},   {DType::kE4M3, kFloat8Code}};

nb::dlpack::dtype dlpack_type(DType dtype) {
  const Code code = std::ranges::find(kCodes, dtype, &std::pair<DType, Code>::first)->second;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

std::optional<DType> dtype_of(const Array& array) {
  for (const auto& [dtype, code] : kCodes) {
    if (static_cast<uint8_t>(code) == array.dtype().code && dlpack_type(dtype) == array.dtype())
      return dtype;
  }
  return std::nullopt;
}

[[noreturn]] void refuse(std::string_view role, std::string_view name, std::string_view problem) {
  throw Error(ErrorCode::kInvalidInput, fmt::format("{} \"{}\" {}", role, name, problem));
}

bool is_dense(const Array& array) {
  int64_t stride = 1;
  for (size_t axis = array.ndim(); axis-- > 0;) {
    if (array.shape(axis) != 1 && array.stride(axis) != stride) return array.size() == 0;
    stride *= static_cast<int64_t>(array.shape(axis));
  }
  return reinterpret_cast<uintptr_t>(array.data()) % array.itemsize() == 0;
}

std::byte* gather(const Array& array, size_t axis, const std::byte* from, std::byte* to) {
  const auto width = static_cast<int64_t>(array.itemsize());
  if (axis == array.ndim()) return std::copy_n(from, width, to);
  const auto size = static_cast<int64_t>(array.shape(axis));
  if (axis + 1 == array.ndim() && array.stride(axis) == 1)
    return std::copy_n(from, size * width, to);
  for (int64_t i = 0; i < size; ++i)
    to = gather(array, axis + 1, from + i * array.stride(axis) * width, to);
  return to;
}

std::string dtype_name(nb::handle array) {
  return nb::cast<std::string>(array.attr("dtype").attr("__str__")());
}

std::string describe(nb::handle object) {
  const std::string type = nb::inst_name(object).c_str();
  return nb::hasattr(object, "dtype") ? fmt::format("{} of {}", type, dtype_name(object)) : type;
}

// numpy exports neither the types that ml_dtypes adds to it, nor the other byte order, nor scalars.
std::optional<DType> import_through_numpy(nb::handle object, Array& array) {
  const nb::object given = nb::module_::import_("numpy").attr("asarray")(object);
  const std::string type = dtype_name(given);
  if (type == "bfloat16" || type == "float8_e4m3fn") {
    array = nb::cast<Array>(given.attr("view")(type == "bfloat16" ? "u2" : "u1"));
    return type == "bfloat16" ? DType::kBF16 : DType::kE4M3;
  }
  const nb::object native = given.attr("astype")(given.attr("dtype").attr("newbyteorder")("="));
  return nb::try_cast(native, array, false) ? dtype_of(array) : std::nullopt;
}

Borrowed in_place(Array array, DType dtype, std::string_view role, std::string_view name) {
  const bool is_on_gpu = array.device_type() == nb::device::cuda::value;
  if (!is_on_gpu && array.device_type() != nb::device::cpu::value &&
      array.device_type() != nb::device::cuda_host::value)
    refuse(role, name, "is on a device that is neither the CPU nor a CUDA GPU");
  const auto owner = std::make_shared<const Array>(std::move(array));
  return {{dtype, Extents(owner->shape_ptr(), owner->shape_ptr() + owner->ndim()), owner->data(),
           owner},
          is_on_gpu ? owner->device_id() : -1};
}

template <class... Framework>
nb::object exported(const Tensor& tensor, int gpu) {
  auto* kept =
      new Tensor(tensor);  // NOLINT(cppcoreguidelines-owning-memory): the capsule deletes it
  const nb::capsule owner(kept,
                          [](void* pointer) noexcept { delete static_cast<Tensor*>(pointer); });
  return nb::cast(nb::ndarray<Framework...>(
      kept->mutable_data(), kept->shape().size(),
      reinterpret_cast<const size_t*>(kept->shape().data()), owner, nullptr,
      dlpack_type(tensor.dtype()),
      gpu < 0 ? int{nb::device::cpu::value} : int{nb::device::cuda::value}, std::max(gpu, 0)));
}

}  // namespace

Borrowed borrow(nb::handle array, std::string_view role, std::string_view name) {
  Array imported;
  const std::optional<DType> dtype = nb::try_cast(array, imported, false) && imported.is_valid()
                                         ? dtype_of(imported)
                                         : import_through_numpy(array, imported);
  if (!dtype)
    refuse(role, name, fmt::format("is a {}, not an array of real numbers", describe(array)));
  Borrowed borrowed = in_place(imported, *dtype, role, name);
  if (is_dense(imported)) return borrowed;
  if (borrowed.gpu >= 0) refuse(role, name, "is on the GPU and strided; make it contiguous");
  Tensor dense(*dtype, borrowed.tensor.shape());
  gather(imported, 0, borrowed.tensor.data(), dense.mutable_data());
  return {dense};
}

Borrowed borrow_for_writing(nb::handle array, std::string_view name) {
  constexpr std::string_view kRole = "the array for output";
  nb::ndarray<> writable;
  if (!nb::try_cast(array, writable, false) || !writable.is_valid())
    refuse(kRole, name, fmt::format("is a {} that cannot be written to", describe(array)));
  const Array imported(writable);
  const std::optional<DType> dtype = dtype_of(imported);
  if (!dtype || !is_dense(imported)) refuse(kRole, name, "must be contiguous and of real numbers");
  return in_place(imported, *dtype, kRole, name);
}

Record record_of(const nb::dict& arrays) {
  Record record;
  for (const auto& [key, array] : arrays) {
    auto name = nb::cast<std::string>(key);
    const Borrowed borrowed = borrow(array, "array", name);
    if (borrowed.gpu >= 0) refuse("array", name, "is on the GPU, but is needed on the host");
    record.push_back({std::move(name), borrowed.tensor});
  }
  return record;
}

nb::object to_numpy(const Tensor& tensor) { return exported<nb::numpy>(in_numpy_type(tensor), -1); }

nb::object to_capsule(const Tensor& tensor, int gpu) { return exported<>(tensor, gpu); }

}  // namespace quench::python
