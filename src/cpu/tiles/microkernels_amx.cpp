// AMX. Sixteen steps of a panel are one tile of weights, and 64 bytes of up to 16 rows one of
// activations. Tiles 0 to 3 hold the sums, 4 and 5 the activations, 6 and 7 the weights.
#include "cpu/tiles/tile_template.h"
#include "ir/chain_bounds.h"

#if defined(__x86_64__)
#include <algorithm>

namespace quench::cpu {
namespace {

constexpr int kTileRows = 16;
constexpr int64_t kSpanBytes = kChainSpan * kPanelColumns;

struct alignas(64) TileConfiguration {
  uint8_t palette = 1;
  uint8_t reserved[15] = {};
  uint16_t row_bytes[16] = {};
  uint8_t rows[16] = {};
};

constexpr TileConfiguration configuration_for(int rows) {
  const auto upper = static_cast<uint8_t>(std::min(rows, kTileRows));
  const auto lower = static_cast<uint8_t>(std::max(rows - kTileRows, 1));
  TileConfiguration configuration = {
      .rows = {upper, upper, lower, lower, upper, lower, kTileRows, kTileRows}};
  std::fill_n(configuration.row_bytes, 8, kLineBytes);
  return configuration;
}

// Loading a configuration is slow, and another library in the process may have loaded its own.
void configure(const TileConfiguration& wanted) {
  TileConfiguration current;
  asm volatile("sttilecfg %0" : "=m"(current));
  if (std::memcmp(&current, &wanted, sizeof(wanted)) != 0)
    asm volatile("ldtilecfg %0" : : "m"(wanted));
}

// In assembly, because g++ 12's intrinsics do not tell the compiler that memory is read.
template <int kTile>
[[gnu::always_inline]] inline void load(const std::byte* address, int64_t stride) {
  asm volatile("tileloadd (%0,%1,1), %%tmm%c2"
               :
               : "r"(address), "r"(stride), "i"(kTile)
               : "memory");
}

// With a hint not to keep the lines in the first-level cache.
template <int kTile>
[[gnu::always_inline]] inline void stream(const std::byte* address, int64_t stride) {
  asm volatile("tileloaddt1 (%0,%1,1), %%tmm%c2"
               :
               : "r"(address), "r"(stride), "i"(kTile)
               : "memory");
}

template <int kTile>
[[gnu::always_inline]] inline void store(std::byte* address, int64_t stride) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,1)"
               :
               : "r"(address), "r"(stride), "i"(kTile)
               : "memory");
}

template <bool kIsFloat, int kSums>
[[gnu::always_inline]] inline void start(const TileArgs& args) {
  if (kIsFloat ? !args.accumulate : args.first_sums() == nullptr) {
    asm volatile("tilezero %%tmm%c0" : : "i"(kSums));
    return;
  }
  const int64_t stride = args.first_sums_stride();
  load<kSums>(args.first_sums() + kSums / 2 * kTileRows * stride + kSums % 2 * kLineBytes, stride);
}

template <bool kIsFloat, int kSums>
[[gnu::always_inline]] inline void multiply() {
  if constexpr (kIsFloat) {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0"
                 :
                 : "i"(kSums), "i"(4 + kSums / 2), "i"(6 + kSums % 2));
  } else {
    asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0"
                 :
                 : "i"(kSums), "i"(4 + kSums / 2), "i"(6 + kSums % 2));
  }
}

template <bool kIsFloat, bool kIsTall, bool kIsWide>
void run_tiles(const TileArgs& args) {
  std::byte* lower_c = args.c + kTileRows * args.c_stride;
  start<kIsFloat, 0>(args);
  if (kIsWide) start<kIsFloat, 1>(args);
  if (kIsTall) start<kIsFloat, 2>(args);
  if (kIsTall && kIsWide) start<kIsFloat, 3>(args);
  const std::byte* a = args.a;
  const std::byte* b = args.b;
  const std::byte* prefetch = args.prefetch;
  const int64_t a_stride = args.a_stride;
  const int64_t panel_stride = args.panel_stride;
  const int64_t lines = args.prefetch_lines;
  for (int64_t left = args.depth / kChainSpan; left > 0; --left, a += kChainSpan, b += kSpanBytes) {
    load<4>(a, a_stride);
    stream<6>(b, kLineBytes);
    multiply<kIsFloat, 0>();
    if (kIsWide) stream<7>(b + panel_stride, kLineBytes);
    if (kIsWide) multiply<kIsFloat, 1>();
    if (kIsTall) load<5>(a + kTileRows * a_stride, a_stride);
    if (kIsTall) multiply<kIsFloat, 2>();
    if (kIsTall && kIsWide) multiply<kIsFloat, 3>();
    prefetch = prefetch_lines(prefetch, lines);
  }
  store<0>(args.c, args.c_stride);
  if (kIsWide) store<1>(args.c + kLineBytes, args.c_stride);
  if (kIsTall) store<2>(lower_c, args.c_stride);
  if (kIsTall && kIsWide) store<3>(lower_c + kLineBytes, args.c_stride);
}

template <bool kIsFloat, int kRows, int kPanels>
struct Tile {
  static void run(const TileArgs& args) {
    static constexpr TileConfiguration kConfiguration = configuration_for(kRows);
    configure(kConfiguration);
    run_tiles<kIsFloat, (kRows > kTileRows), (kPanels > 1)>(args);
  }
};

template <int kRows, int kPanels>
using ByteTile = Tile<false, kRows, kPanels>;
template <int kRows, int kPanels>
using PairTile = Tile<true, kRows, kPanels>;

}  // namespace

std::vector<Microkernel> amx_microkernels() {
  using enum Arithmetic;
  return {
      microkernel_row<ByteTile, 2 * kTileRows, 2>("int8_amx_32x32", kBytes, Isa::kAmx, kChainSpan),
      microkernel_row<PairTile, 2 * kTileRows, 2>("bf16_amx_32x32", kPairs, Isa::kAmx, kChainSpan),
  };
}

}  // namespace quench::cpu

#else
std::vector<quench::cpu::Microkernel> quench::cpu::amx_microkernels() { return {}; }
#endif
