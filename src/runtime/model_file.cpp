#include "runtime/model_file.h"

#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/checked.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/lfs.h"
#include "base/memory.h"
#include "base/text.h"
#include "ir/symbols.h"
#include "ir/text.h"

namespace quench {
namespace {

using Json = nlohmann::json;
using Bytes = std::span<const std::byte>;

static_assert(std::endian::native == std::endian::little,
              "the file is little-endian, and is used in place");

// A transfer as text changes the line ending or the high bit, and so shows here.
constexpr std::string_view kMagic = "\x89QNCH\r\n\x1a";
constexpr uint64_t kVersion = 1;

struct Header {
  char magic[8] = {};
  uint64_t version = kVersion;
  uint64_t file_bytes = 0;
  // The manifest ends the file.
  uint64_t manifest_bytes = 0;
  uint64_t manifest_hash = 0;
};

Bytes bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

[[noreturn]] void fail_as_damaged(std::string_view what) {
  fail(ErrorCode::kInvalidModel, "it is damaged: {}\ncopy or compile it again", what);
}

Header read_header(const SharedBytes& file) {
  if (!file.text().starts_with(kMagic)) {
    fail(ErrorCode::kInvalidModel,
         "it is not a .qnch file\nmake one from an ONNX model with `quench compile`");
  }
  Header header;
  if (file.bytes.size() < sizeof(header)) fail_as_damaged("it ends within its header");
  std::memcpy(&header, file.bytes.data(), sizeof(header));
  if (header.version != kVersion) {
    fail(ErrorCode::kUnsupported,
         "it has format version {}, but this quench reads version {}\nuse a later quench",
         header.version, kVersion);
  }
  if (header.file_bytes != file.bytes.size()) {
    fail_as_damaged(fmt::format("it has {} bytes, but was written with {}", file.bytes.size(),
                                header.file_bytes));
  }
  if (header.manifest_bytes > header.file_bytes ||
      hash_bytes(file.bytes.last(header.manifest_bytes)) != header.manifest_hash) {
    fail_as_damaged("its manifest does not match its checksum");
  }
  return header;
}

// The library's own conversion casts any number, and takes a boolean too.
template <class Integer>
Integer natural_at(const Json& entry, const char* key) {
  const Json& value = entry.at(key);
  if (!value.is_number_unsigned() || !std::in_range<Integer>(value.get<uint64_t>()))
    fail_as_damaged(fmt::format("its manifest has a \"{}\" that is no whole number in range", key));
  return value.get<Integer>();
}

// Empty if it is absent. A copy would recurse as deep as the file nests.
const Json& optional_list(const Json& manifest, const char* key) {
  static const Json none = Json::array();
  return manifest.contains(key) ? manifest.at(key) : none;
}

Bytes read_section(Bytes file, const Json& entry) {
  const auto offset = natural_at<uint64_t>(entry, "offset");
  const auto size = natural_at<uint64_t>(entry, "bytes");
  if (offset > file.size() || size > file.size() - offset || offset % kAlignment != 0) {
    fail_as_damaged("a section lies outside it");
  }
  const Bytes section = file.subspan(offset, size);
  if (hash_bytes(section) != natural_at<uint64_t>(entry, "hash")) {
    fail_as_damaged(
        fmt::format("the {} bytes from offset {} do not match their checksum", size, offset));
  }
  return section;
}

void refuse_fused(const Graph& graph) {
  for (const Node& node : graph.nodes) {
    if (node.as<Fused>() != nullptr) fail_as_damaged("its graph is fused");
    for (const Graph* body : bodies_of(node.op)) refuse_fused(*body);
  }
}

ModelFile read_contents(const SharedBytes& file, const Json& manifest) {
  std::vector<Bytes> tensors;
  for (const Json& entry : manifest.at("tensors"))
    tensors.push_back(read_section(file.bytes, entry));
  const FindTensor find = [&](uint64_t number, DType dtype, const Extents& shape) {
    if (number >= tensors.size() ||
        tensors[number].size() != element_count(shape) * size_of(dtype)) {
      fail_as_damaged(
          fmt::format("it has no tensor #{} of the shape {}", number, to_string(shape)));
    }
    return Tensor(dtype, shape, tensors[number].data(), file.owner);
  };
  const SharedBytes text = {read_section(file.bytes, manifest.at("graph")), {}};
  ModelFile model = {parse(text.text(), find),     manifest.at("target"),
                     manifest.at("quant"),         {manifest.at("tuned_on"), {}},
                     manifest.at("frozen_inputs"), manifest.at("precision")};
  model.ragged = manifest.value("ragged", "");
  refuse_fused(model.graph);
  for (const Json& entry : manifest.at("tuning")) {
    model.choices.entries.push_back({natural_at<uint64_t>(entry, "step"),
                                     natural_at<int64_t>(entry, "rows"),
                                     natural_at<int>(entry, "threads"), entry.at("candidate")});
  }
  for (const Json& entry : optional_list(manifest, "kernels")) {
    const SharedBytes image = {read_section(file.bytes, entry), {}};
    model.kernels.push_back({natural_at<uint64_t>(entry, "key"), std::string(image.text())});
  }
  for (const Json& entry : optional_list(manifest, "remarks")) {
    Remark& remark = model.remarks.emplace_back(Remark{{}, entry.at("topic"), entry.at("text")});
    for (const Json& names : entry.at("sources"))
      remark.sources.push_back({names.at(0), names.at(1)});
  }
  return model;
}

Json remark_json(const Remark& remark) {
  Json sources = Json::array();
  for (const Source& source : remark.sources)
    sources.push_back(Json::array({source.node, source.module}));
  return {{"sources", sources}, {"topic", remark.topic}, {"text", remark.text}};
}

// All but the header. It refers to the model.
struct Contents {
  explicit Contents(const ModelFile& model);
  Contents(const Contents&) = delete;
  Contents& operator=(const Contents&) = delete;

  size_t file_bytes() const { return end + manifest_text.size(); }

  GraphText graph;
  std::vector<Bytes> sections;
  // Of the last section.
  int64_t end = sizeof(Header);
  std::string manifest_text;
};

Contents::Contents(const ModelFile& model) : graph(print(model.graph)) {
  const auto add_section = [&](Bytes bytes) {
    const int64_t offset = round_up(end, kAlignment);
    end = offset + std::ssize(bytes);
    sections.push_back(bytes);
    return Json{{"offset", offset}, {"bytes", bytes.size()}, {"hash", hash_bytes(bytes)}};
  };
  Json manifest = {{"writer", "quench " QUENCH_VERSION},
                   {"target", model.target},
                   {"quant", model.quant},
                   {"precision", model.precision},
                   {"frozen_inputs", model.frozen_inputs},
                   {"graph", add_section(bytes_of(graph.text))},
                   {"tensors", Json::array()},
                   {"tuned_on", model.choices.machine},
                   {"tuning", Json::array()}};
  if (!model.ragged.empty()) manifest["ragged"] = model.ragged;
  for (const Tensor& tensor : graph.tensors)
    manifest["tensors"].push_back(add_section({tensor.data(), tensor.byte_size()}));
  for (const Choice& choice : model.choices.entries) {
    manifest["tuning"].push_back({{"step", choice.step},
                                  {"rows", choice.rows},
                                  {"threads", choice.threads},
                                  {"candidate", choice.candidate}});
  }
  for (const KernelImage& kernel : model.kernels) {
    manifest["kernels"].push_back(add_section(bytes_of(kernel.image)));
    manifest["kernels"].back()["key"] = kernel.key;
  }
  for (const Remark& remark : model.remarks) manifest["remarks"].push_back(remark_json(remark));
  manifest_text = manifest.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

bool is_model_file(const std::filesystem::path& path) {
  return map_file(path).text().starts_with(kMagic);
}

ModelFile read_model_file(const std::filesystem::path& path) {
  const SharedBytes file = map_file(path);
  return with_context(
      [&] { return quote(path.string()); },
      [&] {
        refuse_lfs_pointer(file.text());
        const Header header = read_header(file);
        try {
          return read_contents(
              file, Json::parse(file.text().substr(header.file_bytes - header.manifest_bytes)));
        } catch (const Json::exception& error) {
          fail_as_damaged(fmt::format("its manifest is malformed ({})", quote(error.what())));
        }
      });
}

size_t model_file_bytes(const ModelFile& model) { return Contents(model).file_bytes(); }

size_t write_model_file(const std::filesystem::path& path, const ModelFile& model) {
  const Contents contents(model);
  const std::string& manifest_text = contents.manifest_text;
  Header header = {.file_bytes = contents.file_bytes(),
                   .manifest_bytes = manifest_text.size(),
                   .manifest_hash = hash_text(manifest_text)};
  kMagic.copy(header.magic, sizeof(header.magic));
  AtomicFile file(path);
  file.write(std::as_bytes(std::span(&header, 1)));
  int64_t written = sizeof(header);
  for (const Bytes section : contents.sections) {
    const int64_t offset = round_up(written, kAlignment);
    file.write(std::string(offset - written, '\0'));
    file.write(section);
    written = offset + std::ssize(section);
  }
  file.write(manifest_text);
  file.commit();
  return header.file_bytes;
}

}  // namespace quench
