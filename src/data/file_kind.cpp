#include "data/file_kind.h"

#include <algorithm>

#include "base/fail.h"
#include "base/lfs.h"

namespace quench::data {
namespace {

struct Mistake {
  std::string_view magic;
  std::string_view message;
};

constexpr std::string_view kPickle =
    "it is a Python pickle, which is never loaded; save the arrays with numpy.savez";
constexpr std::string_view kImage =
    "it is an image; preprocess it as the model expects and save the array with numpy.save";
constexpr std::string_view kWebPage = "it is a web page; download the file itself";
constexpr std::string_view kUtf16 = "it is UTF-16 text; save it as UTF-8";

constexpr Mistake kMistakes[] = {
    {"\x80\x02", kPickle},
    {"\x80\x03", kPickle},
    {"\x80\x04", kPickle},
    {"\x80\x05", kPickle},
    {"\x89PNG", kImage},
    {"\xff\xd8\xff", kImage},
    {"\x89HDF", "it is an HDF5 file; save the arrays with numpy.savez"},
    {"\x1f\x8b", "it is compressed with gzip; unpack it first"},
    {"<!DOCTYPE", kWebPage},
    {"<!doctype", kWebPage},
    {"<html", kWebPage},
    {"\xff\xfe", kUtf16},
    {"\xfe\xff", kUtf16},
};

}  // namespace

bool is_npy(std::string_view content) { return content.starts_with(kNpyMagic); }

bool is_zip(std::string_view content) {
  // An archive starts with an entry or, if it has none, with its end record.
  return content.starts_with("PK\x03\x04") || content.starts_with("PK\x05\x06");
}

bool is_text(std::string_view content) {
  return std::ranges::none_of(content.substr(0, 4096), [](unsigned char byte) {
    return byte < ' ' && byte != '\t' && byte != '\n' && byte != '\r';
  });
}

void refuse_common_mistakes(std::string_view content) {
  if (content.empty()) fail(ErrorCode::kInvalidModel, "the file is empty");
  refuse_lfs_pointer(content);
  for (const Mistake& mistake : kMistakes) {
    if (content.starts_with(mistake.magic)) fail(ErrorCode::kInvalidModel, "{}", mistake.message);
  }
}

std::string extension_of(const std::filesystem::path& path) {
  std::string extension = path.extension().string();
  for (char& letter : extension) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return extension;
}

}  // namespace quench::data
