#include "cuda/attention/attention.h"

#include <algorithm>
#include <cmath>

#include "base/checked.h"
#include "cuda/tensor_map.h"

namespace quench::cuda {
namespace {

struct Tiling {
  int queries;
  int keys;
  // Warpgroups of the wgmma kernel; 0 for the mma.sync one, which has a warp for 16 queries.
  int consumers = 0;
  // Whether `keys` are all there can be.
  bool one_block = false;
  int stages = 2;

  bool wgmma() const { return consumers > 0; }
  int warps() const { return wgmma() ? 4 * consumers : queries / 16; }
  // Registers move between whole warpgroups, so only a lone consumer's producer is a single warp.
  int threads() const { return 32 * warps() + (consumers > 1 ? 128 : 32 * consumers); }
  // A lone consumer has one tile, and hides its waits behind other blocks.
  bool persistent() const { return consumers > 1; }
  int query_stages() const { return persistent() ? 2 * consumers : 1; }
};

int shared_bytes(const Attention& attention, const Tiling& tiling) {
  const auto line_bytes = [&](int size) -> int {
    return tiling.wgmma() ? round_up(2 * size, kLineBytes)
                          : bytes_of(attention.element) * round_up(size, 16) + 16;
  };
  const int key = line_bytes(attention.key_size);
  const int value = line_bytes(attention.value_size);
  int mask = 32;
  for (const Mask& one : attention.masks) {
    if (one.kind == MaskKind::kOneRow) mask += 4 * round_up(tiling.keys, 32);
  }
  const int barriers = tiling.wgmma() ? 16 * (tiling.stages + tiling.query_stages()) : 0;
  return (tiling.wgmma() ? 64 * tiling.query_stages() : tiling.queries) * key +
         tiling.stages * tiling.keys * (key + value) + barriers +
         tiling.warps() *
             (mask + epilogue_shared_bytes(attention.epilogue, round_up(attention.value_size, 16)));
}

// Whether a thread's scores, sums and mask fit in its registers, with enough left for the rest.
bool fits_registers(const Attention& attention, const Tiling& tiling) {
  int mask = 0;
  for (const Mask& one : attention.masks) {
    mask += tiling.keys / (one.kind == MaskKind::kOneRow ? 16 : 4);
  }
  const int scores = tiling.keys / 2 + mask;
  const int sums = round_up(attention.value_size, 64) / 2;
  const int needed = tiling.one_block ? std::max(scores, tiling.keys / 4 + sums) : scores + sums;
  // Of 240, 160 and 112.
  return needed <= (tiling.consumers <= 2 ? 192 : tiling.consumers == 3 ? 100 : 72);
}

std::vector<Tiling> wgmma_tilings(const Attention& attention) {
  std::vector<Tiling> tilings;
  if (attention.most_keys && *attention.most_keys <= 256) {
    const int keys = round_up(std::max<int>(*attention.most_keys, 1), 16);
    tilings.push_back({64, keys, 1, true, 1});
    for (const int consumers : {2, 3, 4}) {
      for (const int queries : {128, 256}) tilings.push_back({queries, keys, consumers, true});
    }
  }
  for (const int consumers : {1, 2, 3}) {
    for (const int keys : {64, 128, 192}) tilings.push_back({64 * consumers, keys, consumers});
  }
  return tilings;
}

std::vector<Tiling> tilings_for(const Attention& attention, const Gpu& gpu) {
  const bool is_wide = attention.element == DType::kF32;
  std::vector<Tiling> tilings = gpu.has_wgmma() && !is_wide && !attention.ragged
                                    ? wgmma_tilings(attention)
                                    : std::vector<Tiling>();
  for (Tiling& tiling : tilings) {
    if (!tiling.persistent()) continue;
    tiling.stages = 6;
    while (tiling.stages > 2 && shared_bytes(attention, tiling) > gpu.shared_bytes) --tiling.stages;
  }
  const int keys = is_wide ? 32 : 64;
  tilings.insert(tilings.end(), {{64, keys / 2}, {64, keys}, {128, keys}});
  if (attention.ragged) tilings.push_back({32, 32});
  std::erase_if(tilings, [&](const Tiling& tiling) {
    return !fits_registers(attention, tiling) || shared_bytes(attention, tiling) > gpu.shared_bytes;
  });
  return tilings;
}

int64_t count_tiles(const Attention& attention, const Tiling& tiling, int64_t batches,
                    int64_t queries) {
  return attention.heads * (attention.ragged ? queries / tiling.queries + batches
                                             : batches * ceil_div(queries, tiling.queries));
}

double estimate_cycles(const Attention& attention, const Tiling& tiling, const Gpu& gpu,
                       const AttentionSizes& sizes) {
  if (attention.ragged) {
    // Half of a sequence's last tile is wasted, and each block of keys has a cost of its own.
    const double length = 1.0 * sizes.queries / sizes.batches;
    return (length + tiling.queries / 2.0) * (length + tiling.keys / 2.0) *
           (1 + 16.0 / tiling.queries + 8.0 / tiling.keys);
  }
  const double waves =
      ceil_div(count_tiles(attention, tiling, sizes.batches, sizes.queries), gpu.multiprocessors);
  const double parts = ceil_div(
      tiling.one_block ? std::min<int64_t>(sizes.queries, tiling.queries) : tiling.queries, 64);
  const double at_once = std::max(1, tiling.consumers);
  const double per_block = tiling.keys * (tiling.wgmma() ? 5 : 10) + (tiling.one_block ? 0 : 150);
  // Consumers hide each other's waits, and so slow each other less than in proportion.
  return std::ceil(waves * parts / at_once) * (1.2 + at_once) *
         (per_block * ceil_div(sizes.keys, tiling.keys) + 300);
}

std::shared_ptr<const void> with_maps(const Attention& attention, const Tiling& tiling,
                                      const AttentionParameters& call) {
  const auto map = [&](const StridedHeads& array, int heads, int tokens, int size, int box) {
    return map_rows(
        array.address, attention.element, size,
        {{tokens, 2 * array.token, box}, {heads, 2 * array.head}, {call.batches, 2 * array.batch}});
  };
  return std::make_shared<WgmmaAttentionParameters>(WgmmaAttentionParameters{
      .q = map(call.q, attention.heads, call.queries, attention.key_size, 64),
      .k = map(call.k, attention.key_heads, call.keys, attention.key_size, tiling.keys),
      .v = map(call.v, attention.key_heads, call.keys, attention.value_size, tiling.keys),
      .common = call});
}

AttentionCandidate candidate_for(const Attention& attention, const Tiling& tiling, const Gpu& gpu) {
  const Config config = config_of(attention)
                            .integer("kQueries", tiling.queries)
                            .integer("kKeys", tiling.keys)
                            .integer("kConsumers", tiling.consumers)
                            .flag("kOneBlock", tiling.one_block)
                            .integer("kStages", tiling.stages)
                            .integer("kQueryStages", tiling.query_stages())
                            .integer("kThreads", tiling.threads())
                            .integer("kSharedBytes", shared_bytes(attention, tiling));
  const auto prepare = [=](const AttentionParameters& call) -> Launch {
    if (call.batches == 0 || call.queries == 0) return {};
    check_call(attention, call);
    const int tiles =
        checked_size(count_tiles(attention, tiling, call.batches, call.queries), "tiles");
    return {.blocks = tiling.persistent() ? std::min(tiles, gpu.multiprocessors) : tiles,
            .threads = tiling.threads(),
            .shared_bytes = shared_bytes(attention, tiling),
            .parameters = tiling.wgmma() ? with_maps(attention, tiling, call)
                                         : std::make_shared<AttentionParameters>(call)};
  };
  const std::string family = tiling.wgmma() ? "wgmma" : "mma";
  std::string name = fmt::format("{} {}x{}", family, tiling.queries, tiling.keys);
  if (tiling.one_block) name += fmt::format(" whole consumers={}", tiling.consumers);
  return {name, instantiate_with_epilogue("attention_" + family, gpu, config, attention.epilogue),
          prepare};
}

}  // namespace

bool is_head_size(int64_t size) { return size > 0 && size <= 128 && size % 8 == 0; }

Config config_of(const Attention& attention) {
  std::vector<Mask> masks = attention.masks;
  masks.resize(2, {.kind = MaskKind::kNone});
  return Config()
      .type("Element", attention.element)
      .type("Cached", attention.cached.value_or(attention.element))
      .flag("kRagged", attention.ragged)
      .integer("kHeads", attention.heads)
      .integer("kKeyHeads", attention.key_heads)
      .integer("kKeySize", attention.key_size)
      .integer("kValueSize", attention.value_size)
      .real("kScale", attention.scale)
      .flag("kCausal", attention.causal)
      .real("kSoftcap", attention.softcap)
      .flag("kTf32", attention.tf32)
      .type("Mask0", masks[0].element)
      .type("Mask1", masks[1].element)
      .integer("kMaskKind0", static_cast<int>(masks[0].kind))
      .integer("kMaskKind1", static_cast<int>(masks[1].kind))
      .flag("kMaskReplaces", attention.mask_replaces)
      .flag("kNanToZero", attention.nan_to_zero);
}

void check_call(const Attention& attention, const AttentionParameters& call) {
  const int64_t batches = checked_size(call.batches, "batches");
  checked_size((attention.ragged ? 1 : batches) * call.queries, "queries");
  checked_size(std::abs(int64_t{call.causal_offset}), "keys before the first query");
  if (checked_size(call.keys, "keys") == 0) {
    fail(ErrorCode::kInvalidArgument, "attention needs at least one key");
  }
  if (call.keys > attention.most_keys.value_or(call.keys)) {
    fail(ErrorCode::kInvalidArgument, "attention for at most {} keys was called with {}",
         *attention.most_keys, call.keys);
  }
  for (const StridedHeads& operand : {call.q, call.k, call.v}) {
    check_aligned(operand.address, "the address of queries, keys or values");
    for (const int64_t stride : {operand.batch, operand.head, operand.token}) {
      if (stride < 0) fail(ErrorCode::kInvalidArgument, "attention has the stride {}", stride);
      check_aligned(bytes_of(attention.element) * stride, "a stride of queries, keys or values");
    }
  }
  for (size_t i = 0; i < attention.masks.size(); ++i) {
    if (call.masks[i].address == 0)
      fail(ErrorCode::kInvalidArgument, "a mask's address is missing");
  }
  check_arguments(attention.epilogue, call.functor);
}

std::vector<AttentionCandidate> attention_candidates(const Attention& attention, const Gpu& gpu,
                                                     const AttentionSizes& typical) {
  if (attention.key_heads < 1 || attention.heads < 1 ||
      attention.heads % attention.key_heads != 0) {
    fail(ErrorCode::kInvalidArgument, "{} heads cannot share {} heads of keys evenly",
         attention.heads, attention.key_heads);
  }
  if ((!is_half(attention.element) && attention.element != DType::kF32) ||
      !is_head_size(attention.key_size) || !is_head_size(attention.value_size)) {
    return {};
  }
  std::vector<Tiling> tilings = tilings_for(attention, gpu);
  std::ranges::stable_sort(tilings, {}, [&](const Tiling& tiling) {
    return estimate_cycles(attention, tiling, gpu, typical);
  });
  std::vector<AttentionCandidate> candidates;
  for (const Tiling& tiling : tilings) candidates.push_back(candidate_for(attention, tiling, gpu));
  return candidates;
}

}  // namespace quench::cuda
