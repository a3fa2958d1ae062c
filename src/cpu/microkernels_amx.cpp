// AMX. Sixteen steps of a panel are one tile of weights, and 64 bytes of up to 16 rows one of
// activations. Tiles 0 to 3 hold the sums, 4 and 5 the activations, 6 and 7 the weights.
#include "cpu/tile_template.h"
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

template <int kSums, int kActivations, int kWeights>
[[gnu::always_inline]] inline void multiply() {
  asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0"
               :
               : "i"(kSums), "i"(kActivations), "i"(kWeights));
}

template <bool kIsTall, bool kIsWide>
void run_tiles(const TileArgs& args) {
  std::byte* lower_c = args.c + kTileRows * args.c_stride;
  const std::byte* first = args.first_sums();
  const int64_t first_stride = args.first_sums_stride();
  load<0>(first, first_stride);
  if (kIsWide) load<1>(first + kLineBytes, first_stride);
  if (kIsTall) load<2>(first + kTileRows * first_stride, first_stride);
  if (kIsTall && kIsWide) load<3>(first + kTileRows * first_stride + kLineBytes, first_stride);
  const std::byte* a = args.a;
  const std::byte* b = args.b;
  const std::byte* prefetch = args.prefetch;
  const int64_t a_stride = args.a_stride;
  const int64_t panel_stride = args.panel_stride;
  const int64_t lines = args.prefetch_lines;
  for (int64_t left = args.depth / kChainSpan; left > 0; --left, a += kChainSpan, b += kSpanBytes) {
    stream<4>(a, a_stride);
    load<6>(b, kLineBytes);
    multiply<0, 4, 6>();
    if (kIsWide) load<7>(b + panel_stride, kLineBytes);
    if (kIsWide) multiply<1, 4, 7>();
    if (kIsTall) stream<5>(a + kTileRows * a_stride, a_stride);
    if (kIsTall) multiply<2, 5, 6>();
    if (kIsTall && kIsWide) multiply<3, 5, 7>();
    prefetch = prefetch_lines(prefetch, lines);
  }
  store<0>(args.c, args.c_stride);
  if (kIsWide) store<1>(args.c + kLineBytes, args.c_stride);
  if (kIsTall) store<2>(lower_c, args.c_stride);
  if (kIsTall && kIsWide) store<3>(lower_c + kLineBytes, args.c_stride);
}

template <int kRows, int kPanels>
struct ByteTile {
  static void run(const TileArgs& args) {
    static constexpr TileConfiguration kConfiguration = configuration_for(kRows);
    configure(kConfiguration);
    run_tiles<(kRows > kTileRows), (kPanels > 1)>(args);
  }
};

}  // namespace

std::vector<Microkernel> amx_microkernels() {
  return {microkernel_row<ByteTile, 2 * kTileRows, 2>("int8_amx_32x32", Arithmetic::kBytes,
                                                      Isa::kAmx, kChainSpan)};
}

}  // namespace quench::cpu

#else
std::vector<quench::cpu::Microkernel> quench::cpu::amx_microkernels() { return {}; }
#endif
