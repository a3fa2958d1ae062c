// After the header come the fields of a Calibration, little-endian, each list led by its length.
#include "quant/calibration/statistics_file.h"

#include <cstring>

#include "base/checked.h"
#include "base/dtype.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/lfs.h"
#include "base/text.h"

namespace quench {
namespace {

using Bytes = std::span<const std::byte>;

constexpr std::string_view kMagic = "\x89QSTA\r\n\x1a";
constexpr uint64_t kVersion = 1;

struct Header {
  char magic[8] = {};
  uint64_t version = kVersion;
  uint64_t fingerprint = 0;
  // Of the fingerprint and all that follows the header.
  uint64_t hash = 0;
};

template <class T>
concept Plain = std::is_trivially_copyable_v<T>;

[[noreturn]] void fail_as_damaged(std::string_view what) {
  fail(ErrorCode::kInvalidModel, "it is damaged: {}\nmake it again with --save-stats", what);
}

class Writer {
 public:
  template <class T>
  Writer& operator()(T& value) {
    write(value);
    return *this;
  }

  std::vector<std::byte> bytes;

 private:
  void append(Bytes more) { bytes.insert(bytes.end(), more.begin(), more.end()); }
  void write(const Plain auto& value) { append(std::as_bytes(std::span(&value, 1))); }
  void write(const std::string& text) {
    write(text.size());
    append(std::as_bytes(std::span(text)));
  }
  void write(NamedTensor& named) {
    Extents shape = named.tensor.shape();
    write(named.name);
    write(std::string(name_of(named.tensor.dtype())));
    write(shape);
    append({named.tensor.data(), named.tensor.byte_size()});
  }
  template <class T>
  void write(std::vector<T>& list) {
    write(list.size());
    if constexpr (Plain<T>) {
      append(std::as_bytes(std::span(list)));
    } else {
      for (T& item : list) write(item);
    }
  }
  template <class T>
  void write(std::map<uint64_t, T>& entries) {
    write(entries.size());
    for (auto& [key, value] : entries) (*this)(key)(value);
  }
  template <class T>
    requires requires(T& value, Writer& f) { value.fields(f); }
  void write(T& value) {
    value.fields(*this);
  }
};

class Reader {
 public:
  explicit Reader(Bytes bytes) : rest_(bytes) {}

  template <class T>
  Reader& operator()(T& value) {
    read(value);
    return *this;
  }

  bool is_done() const { return rest_.empty(); }

 private:
  void require(uint64_t count, size_t size) const {
    if (count > rest_.size() / size) fail_as_damaged("a list runs past its end");
  }
  void take(std::span<std::byte> into) {
    require(into.size(), 1);
    std::ranges::copy(rest_.first(into.size()), into.begin());
    rest_ = rest_.subspan(into.size());
  }
  uint64_t length(size_t least_item_size) {
    uint64_t count = 0;
    read(count);
    require(count, least_item_size);
    return count;
  }
  void read(Plain auto& value) { take(std::as_writable_bytes(std::span(&value, 1))); }
  void read(std::string& text) {
    text.resize(length(1));
    take(std::as_writable_bytes(std::span(text)));
  }
  void read(NamedTensor& named) {
    std::string type;
    Extents shape;
    (*this)(named.name)(type)(shape);
    const std::optional<DType> dtype = dtype_named(type);
    if (!dtype) fail_as_damaged("a sample has an unknown type");
    require(element_count(shape), size_of(*dtype));
    named.tensor = Tensor(*dtype, shape);
    take(named.tensor.mutable_elements<std::byte>());
  }
  template <class T>
  void read(std::vector<T>& list) {
    list.clear();
    if constexpr (Plain<T>) {
      list.resize(length(sizeof(T)));
      take(std::as_writable_bytes(std::span(list)));
    } else {
      for (uint64_t left = length(1); left > 0; --left) read(list.emplace_back());
    }
  }
  template <class T>
  void read(std::map<uint64_t, T>& entries) {
    for (uint64_t left = length(1); left > 0; --left) {
      uint64_t key = 0;
      read(key);
      read(entries[key]);
    }
  }
  template <class T>
    requires requires(T& value, Reader& f) { value.fields(f); }
  void read(T& value) {
    value.fields(*this);
  }

  Bytes rest_;
};

Bytes checked_contents(const SharedBytes& file, uint64_t fingerprint) {
  refuse_lfs_pointer(file.text());
  if (!file.text().starts_with(kMagic))
    fail(ErrorCode::kInvalidModel, "it is not a file of statistics\nmake one with --save-stats");
  Header header;
  if (file.bytes.size() < sizeof(header)) fail_as_damaged("it ends within its header");
  std::memcpy(&header, file.bytes.data(), sizeof(header));
  if (header.version != kVersion) {
    fail(ErrorCode::kUnsupported, "it has format version {}, but this quench reads version {}",
         header.version, kVersion);
  }
  const Bytes contents = file.bytes.subspan(sizeof(header));
  if (hash_bytes(contents, header.fingerprint) != header.hash)
    fail_as_damaged("it does not match its checksum");
  if (header.fingerprint != fingerprint)
    fail(ErrorCode::kInvalidInput, "it was saved for another model, or for other weights");
  return contents;
}

void read_into(Bytes contents, Calibration& calibration) {
  std::vector<size_t> channels;
  for (const TensorStatistics& tensor : calibration.tensors) channels.push_back(tensor.channels());
  Reader reader(contents);
  reader(calibration);
  if (!reader.is_done() || calibration.samples <= 0 || calibration.samples > int64_t{1} << 52)
    fail_as_damaged("its contents make no sense");
  if (!std::ranges::equal(calibration.tensors, channels, &TensorStatistics::is_valid)) {
    fail(ErrorCode::kInvalidInput,
         "it describes other tensors than this model has\nsave and use it with the same --dim and "
         "--shape");
  }
}

}  // namespace

uint64_t fingerprint_of(const Graph& graph, std::span<const Layer> layers) {
  uint64_t hash = 0;
  for (const Layer& layer : layers) {
    if (layer.kind != Layer::Kind::kProduct || !layer.is_eligible) continue;
    const Tensor weights = LayerWeights(graph, layer).matrix;
    hash = hash_bytes({weights.data(), weights.byte_size()}, hash);
  }
  return hash;
}

void save_calibration(const std::filesystem::path& path, uint64_t fingerprint,
                      Calibration& calibration) {
  Writer writer;
  writer(calibration);
  Header header = {.fingerprint = fingerprint, .hash = hash_bytes(writer.bytes, fingerprint)};
  std::ranges::copy(kMagic, header.magic);
  AtomicFile file(path);
  file.write(std::as_bytes(std::span(&header, 1)));
  file.write(writer.bytes);
  file.commit();
}

Calibration load_calibration(const std::filesystem::path& path, uint64_t fingerprint,
                             const Graph& graph, std::span<const Site> sites) {
  const SharedBytes file = map_file(path);
  Calibration calibration(graph, sites);
  with_context([&] { return quote(path.string()); },
               [&] { read_into(checked_contents(file, fingerprint), calibration); });
  return calibration;
}

}  // namespace quench
