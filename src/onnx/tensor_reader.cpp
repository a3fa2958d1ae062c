#include "onnx/tensor_reader.h"

#include <array>
#include <charconv>
#include <utility>

#include "base/arrays.h"
#include "base/checked.h"
#include "base/lfs.h"
#include "base/source_pages.h"
#include "base/text.h"
#include "ir/layout.h"
#include "onnx/tensor_file.h"

namespace quench::onnx {
namespace {

namespace fs = std::filesystem;

struct DataType {
  std::string_view name;
  std::optional<DType> dtype = {};
};

// Indexed by TensorProto.DataType.
constexpr auto kDataTypes = std::to_array<DataType>({{"undefined"},
                                                     {"float", DType::kF32},
                                                     {"uint8", DType::kU8},
                                                     {"int8", DType::kI8},
                                                     {"uint16", DType::kU16},
                                                     {"int16", DType::kI16},
                                                     {"int32", DType::kI32},
                                                     {"int64", DType::kI64},
                                                     {"string"},
                                                     {"bool", DType::kBool},
                                                     {"float16", DType::kF16},
                                                     {"double", DType::kF64},
                                                     {"uint32", DType::kU32},
                                                     {"uint64", DType::kU64},
                                                     {"complex64"},
                                                     {"complex128"},
                                                     {"bfloat16", DType::kBF16},
                                                     {"float8e4m3fn", DType::kE4M3},
                                                     {"float8e4m3fnuz"},
                                                     {"float8e5m2"},
                                                     {"float8e5m2fnuz"},
                                                     {"uint4"},
                                                     {"int4"},
                                                     {"float4e2m1"},
                                                     {"float8e8m0"}});

bool is_inside(const fs::path& file, const fs::path& folder) {
  const fs::path relative = file.lexically_relative(folder);
  return !relative.empty() && *relative.begin() != "..";
}

// A hub's cache links both the model and its data into one folder of blobs, so a link may lead to
// where the model itself really is.
fs::path locate(std::string_view location, const fs::path& model) {
  std::error_code ignored;
  const fs::path folder = fs::absolute(model).parent_path();
  fs::path file = folder / location;
  const fs::path real = fs::weakly_canonical(file, ignored);
  const bool inside =
      is_inside(real, fs::weakly_canonical(folder, ignored)) ||
      is_inside(real, fs::weakly_canonical(fs::absolute(model), ignored).parent_path());
  if (location.empty() || location.find('\0') != std::string_view::npos || !inside) {
    fail(ErrorCode::kInvalidModel, "its data file {} is not inside the model's folder",
         quote(location));
  }
  return file;
}

size_t number_in(const TensorProto& proto, std::string_view key, size_t fallback) {
  const auto entry = proto.external_data.find(key);
  if (entry == proto.external_data.end()) return fallback;
  const std::string_view text = entry->second;
  size_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) {
    fail(ErrorCode::kInvalidModel, "its data has the {} {}", key, quote(text));
  }
  return number;
}

Tensor from_lists(const TensorProto& proto, DType dtype) {
  const size_t given = proto.reals.size() + proto.integers.size();
  if (std::cmp_not_equal(given, element_count(proto.dims))) {
    fail(ErrorCode::kInvalidModel, "it has {} values for the shape {}", given,
         to_string(proto.dims));
  }
  if (!is_float(dtype)) return integer_tensor_of(dtype, proto.dims, proto.integers);
  if (!is_narrow_float(dtype)) return tensor_of(dtype, proto.dims, proto.reals);
  const auto bits = std::make_shared<Tensor>(
      integer_tensor_of(is_half(dtype) ? DType::kU16 : DType::kU8, proto.dims, proto.integers));
  return {dtype, proto.dims, bits->data(), bits};
}

}  // namespace

bool is_4_bit(int64_t data_type) { return data_type == kUInt4 || data_type == kUInt4 + 1; }

DType dtype_of(int64_t data_type) {
  const bool listed = data_type >= 0 && data_type < std::ssize(kDataTypes);
  const DataType type = listed ? kDataTypes[data_type] : DataType{"unknown"};
  if (!type.dtype) {
    fail(ErrorCode::kUnsupported, "the element type {} ({}) is not supported", type.name,
         data_type);
  }
  return *type.dtype;
}

int32_t data_type_of(DType dtype) {
  return static_cast<int32_t>(std::ranges::find(kDataTypes, dtype, &DataType::dtype) -
                              kDataTypes.begin());
}

SharedBytes TensorReader::external_bytes(const TensorProto& proto, size_t expected_size) {
  const auto location = proto.external_data.find("location");
  const std::string name(location == proto.external_data.end() ? "" : location->second);
  if (path_.empty() && !external_files_.contains(name))
    fail(ErrorCode::kInvalidModel, "its data is in the file {}; compile the model from its path",
         quote(name));
  const fs::path path = path_.empty() ? fs::path(name) : locate(name, path_);
  if (!external_files_.contains(name)) external_files_.emplace(name, map_source(path));
  const SharedBytes& file = external_files_.at(name);
  with_context([&] { return quote(path.string()); }, [&] { refuse_lfs_pointer(file.text()); });
  const size_t offset = number_in(proto, "offset", 0);
  const size_t length = number_in(proto, "length", expected_size);
  if (offset > file.bytes.size() || length > file.bytes.size() - offset) {
    fail(ErrorCode::kInvalidModel, "its {} bytes at offset {} run past the end of {}, which has {}",
         length, offset, quote(path.string()), file.bytes.size());
  }
  return {file.bytes.subspan(offset, length), file.owner};
}

Tensor TensorReader::read(const TensorProto& proto) {
  return with_context(
      [&] { return "tensor " + quote(proto.name); },
      [&] {
        const DType dtype = dtype_of(proto.data_type);
        if (!proto.is_external && !proto.raw_data) return from_lists(proto, dtype);
        const size_t size = element_count(proto.dims) * size_of(dtype);
        const SharedBytes data =
            proto.is_external ? external_bytes(proto, size)
                              : SharedBytes{std::as_bytes(std::span(*proto.raw_data)), file_.owner};
        if (data.bytes.size() != size) {
          fail(ErrorCode::kInvalidModel, "it has {} bytes, but {}{} takes {}", data.bytes.size(),
               name_of(dtype), to_string(proto.dims), size);
        }
        Tensor in_place(dtype, proto.dims, data.bytes.data(), data.owner);
        if (reinterpret_cast<uintptr_t>(in_place.data()) % size_of(dtype) == 0) return in_place;
        Tensor aligned = in_place.clone();
        release_pages(in_place);
        return aligned;
      });
}

Tensor TensorReader::read_widened(TensorProto proto) {
  const Extents shape = std::exchange(proto.dims, {});
  const bool is_signed = std::exchange(proto.data_type, data_type_of(DType::kU8)) != kUInt4;
  proto.dims = {ceil_div(element_count(shape), 2)};
  Tensor bytes = from_nibbles(read(proto), element_count(shape)).reshaped(shape);
  if (!is_signed) return bytes;
  Tensor numbers(DType::kI8, shape);
  std::ranges::transform(bytes.elements<uint8_t>(), numbers.mutable_elements<int8_t>().begin(),
                         [](uint8_t nibble) { return static_cast<int8_t>((nibble ^ 8) - 8); });
  return numbers;
}

// An element's index is one flat position, or one coordinate for each axis.
Tensor TensorReader::read(const SparseTensorProto& proto) {
  const Tensor values = read(proto.values);
  const Tensor indices = cast(read(proto.indices), DType::kI64);
  Tensor dense(values.dtype(), proto.dims);
  const Extents sizes = indices.rank() == 1 ? Extents{dense.size()} : proto.dims;
  const auto refuse = [&] {
    fail(ErrorCode::kInvalidModel, "the indices of the sparse tensor {} do not fit its shape {}",
         quote(proto.values.name), to_string(proto.dims));
  };
  if (indices.size() != values.size() * std::ssize(sizes)) refuse();
  const int64_t* index = indices.elements<int64_t>().data();
  const size_t width = size_of(values.dtype());
  for (int64_t i = 0; i < values.size(); ++i) {
    int64_t position = 0;
    for (const int64_t size : sizes) {
      if (*index < 0 || *index >= size) refuse();
      position = position * size + *index++;
    }
    std::copy_n(values.data() + i * width, width, dense.mutable_data() + position * width);
  }
  return dense;
}

size_t TensorReader::total_bytes() const {
  size_t total = file_.bytes.size();
  for (const auto& [location, file] : external_files_) total += file.bytes.size();
  return total;
}

std::vector<std::string> TensorReader::locations() const {
  std::vector<std::string> all;
  for (const auto& [location, file] : external_files_) all.push_back(location);
  return all;
}

NamedTensor read_tensor_file(const fs::path& path) {
  const SharedBytes file = map_file(path);
  return with_context([&] { return quote(path.string()); },
                      [&] {
                        const TensorProto proto = parse_tensor(file.text());
                        return NamedTensor{std::string(proto.name),
                                           TensorReader(file, path).read(proto)};
                      });
}

}  // namespace quench::onnx
