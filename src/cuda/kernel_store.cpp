#include "cuda/kernel_store.h"

#include <set>

#include "cuda/compiler.h"
#include "quench/error.h"

namespace quench::cuda {

KernelStore::KernelStore(int architecture, std::span<const KernelImage> given)
    : architecture_(architecture) {
  for (const KernelImage& image : given) images_.emplace(image.key, image);
}

uint64_t KernelStore::key(const Source& source) const { return key_of(source, architecture_); }

bool KernelStore::has(const Source& source) const {
  const std::scoped_lock lock(mutex_);
  return images_.contains(key(source));
}

void KernelStore::compile_missing(std::span<const Source* const> sources, double seconds) {
  std::vector<Source> missing;
  std::set<uint64_t> seen;
  for (const Source* source : sources) {
    if (!images_.contains(key(*source)) && seen.insert(key(*source)).second)
      missing.push_back(*source);
  }
  if (missing.empty()) return;
  const std::vector<Cubin> cubins =
      cuda::compile(missing, {.architecture = architecture_, .seconds = seconds});
  for (size_t i = 0; i < missing.size(); ++i) {
    if (cubins[i].image.empty()) continue;
    images_[key(missing[i])] = {key(missing[i]), cubins[i].image, missing[i].text, cubins[i].log};
  }
}

void KernelStore::compile(std::span<const Source* const> sources, double seconds) {
  const std::scoped_lock lock(mutex_);
  compile_missing(sources, seconds);
}

std::vector<KernelImage> KernelStore::images(std::span<const Source* const> sources) {
  const std::scoped_lock lock(mutex_);
  compile_missing(sources);
  std::set<uint64_t> seen;
  std::vector<KernelImage> found;
  for (const Source* source : sources) {
    if (seen.insert(key(*source)).second) found.push_back(images_.at(key(*source)));
  }
  return found;
}

Kernel KernelStore::load(const Device& device, const Source& source) {
  const std::scoped_lock lock(mutex_);
  const uint64_t id = key(source);
  if (const auto known = loaded_.find(id); known != loaded_.end()) return known->second;
  const auto load_image = [&] {
    const Source* const wanted = &source;
    compile_missing({&wanted, 1});
    return loaded_.try_emplace(id, device, Cubin{source.entry, images_.at(id).image, {}})
        .first->second;
  };
  if (!images_.contains(id) || !images_.at(id).source.empty()) return load_image();
  try {
    return load_image();
  } catch (const Error&) {
    // The file's may be from a later CUDA than the driver runs.
    images_.erase(id);
    return load_image();
  }
}

}  // namespace quench::cuda
