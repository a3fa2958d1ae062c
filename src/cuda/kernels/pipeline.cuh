// Hopper's means of feeding tensor cores: barriers in shared memory, the copy engine and clusters.
// Places in shared memory are given as shared_address() returns them.
#pragma once

#include "basics.cuh"
#include "parameters.cuh"

namespace quench::cuda {

// True in one lane of the warp. All lanes must call it.
QUENCH_INLINE bool is_elected() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected != 0;
}

// The same place in another block of the cluster.
QUENCH_INLINE u32 in_block(u32 address, int rank) {
  u32 remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address), "r"(rank));
  return remote;
}

// A phase ends when all its arrivals, and all the bytes that they announced, have come.
class Barrier {
 public:
  QUENCH_INLINE u32 address() const { return shared_address(&state_); }

  QUENCH_INLINE void initialize(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals)
                 : "memory");
  }
  QUENCH_INLINE void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }
  QUENCH_INLINE void arrive_in_block(int rank) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_block(address(), rank))
                 : "memory");
  }
  QUENCH_INLINE void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()),
                 "r"(bytes)
                 : "memory");
  }
  // Until the phase of that parity has ended. A new barrier has just ended phase 1.
  QUENCH_INLINE void await(u32 parity) {
    asm volatile(
        "{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;"
        "  @!p bra again; }" ::"r"(address()),
        "r"(parity)
        : "memory");
  }

 private:
  u64 state_;
};

// Follows Barrier::initialize. All threads call it, and can then use the barriers of their cluster.
template <int kClusterSize>
QUENCH_INLINE void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  __syncthreads();
  if constexpr (kClusterSize > 1) {
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
  }
}

// A position in a ring of stages.
template <int kStages>
struct Cursor {
  int stage = 0;
  u32 parity = 0;

  QUENCH_INLINE void advance() {
    if (++stage < kStages) return;
    stage = 0;
    parity ^= 1;
  }
  QUENCH_INLINE void skip(u32 count) {
    parity ^= (stage + count) / kStages % 2;
    stage = (stage + count) % kStages;
  }
};

// Guards stages that one thread has the copy engine fill, and that `readers` warps read.
template <int kStages>
struct Ring {
  Barrier full[kStages];
  Barrier empty[kStages];

  QUENCH_INLINE void initialize(int readers) {
#pragma unroll
    for (int stage = 0; stage < kStages; ++stage) {
      full[stage].initialize(1);
      empty[stage].initialize(readers);
    }
  }
  QUENCH_INLINE void await_empty(Cursor<kStages> at) { empty[at.stage].await(at.parity ^ 1); }
  QUENCH_INLINE void await_full(Cursor<kStages> at) { full[at.stage].await(at.parity); }

  // Returns the barrier that the copies of `bytes` in all must report to.
  QUENCH_INLINE u32 begin_filling(Cursor<kStages> at, int bytes) {
    await_empty(at);
    full[at.stage].arrive_expecting(bytes);
    return full[at.stage].address();
  }

  // A warp has read the stage. It tells each of the kFillers blocks that write there.
  template <int kFillers = 1>
  QUENCH_INLINE void release(int stage) {
    if constexpr (kFillers == 1) {
      if (lane_index() == 0) empty[stage].arrive();
    } else {
      if (lane_index() < kFillers) empty[stage].arrive_in_block(lane_index());
    }
  }
};

QUENCH_INLINE void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// Where a box starts in a tensor map, innermost axis first.
template <int kRank>
struct Corner {
  int at[kRank];
};

// Whether the cache should keep what a copy reads.
enum class Reuse { kLikely, kNone };

// Copies a box to the same place in the first kBlocks blocks of the cluster; if that is 1, to this
// block alone.
template <int kBlocks = 1, Reuse kReuse = Reuse::kLikely, int kRank>
QUENCH_INLINE void copy_box(u32 to, const TensorMap& map, Corner<kRank> corner, u32 barrier) {
  u64 policy = 0;
  if constexpr (kReuse == Reuse::kNone) {
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  }
  // clang-format off
#define QUENCH_COPY(rank, coordinates, qualifiers, extras)                                         \
  asm volatile("cp.async.bulk.tensor." rank ".shared::cluster.global.mbarrier::complete_tx::bytes" \
               qualifiers " [%0], [%1, {" coordinates "}], [%2]" extras ";"                        \
               :: "r"(to), "l"(&map), "r"(barrier), "h"(u16{(1 << kBlocks) - 1}), "l"(policy),     \
                  "r"(corner.at[0]), "r"(corner.at[1]), "r"(corner.at[2 % kRank]),                 \
                  "r"(corner.at[3 % kRank]), "r"(corner.at[4 % kRank])                             \
               : "memory")
#define QUENCH_COPY_ANY_RANK(qualifiers, extras)                                       \
  if constexpr (kRank == 2) QUENCH_COPY("2d", "%5, %6", qualifiers, extras);           \
  if constexpr (kRank == 4) QUENCH_COPY("4d", "%5, %6, %7, %8", qualifiers, extras);   \
  if constexpr (kRank == 5) QUENCH_COPY("5d", "%5, %6, %7, %8, %9", qualifiers, extras)
  // clang-format on
  if constexpr (kBlocks == 1 && kReuse == Reuse::kLikely) {
    QUENCH_COPY_ANY_RANK("", "");
  } else if constexpr (kBlocks == 1) {
    QUENCH_COPY_ANY_RANK(".L2::cache_hint", ", %4");
  } else if constexpr (kReuse == Reuse::kLikely) {
    QUENCH_COPY_ANY_RANK(".multicast::cluster", ", %3");
  } else {
    QUENCH_COPY_ANY_RANK(".multicast::cluster.L2::cache_hint", ", %3, %4");
  }
#undef QUENCH_COPY_ANY_RANK
#undef QUENCH_COPY
}

// Writes four words to another block's shared memory, and reports them to a barrier there.
QUENCH_INLINE void send(u32 to, const u32 (&words)[4], u32 barrier) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, "
      "[%5];" ::"r"(to),
      "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]), "r"(barrier)
      : "memory");
}

// One warpgroup lets another go on. `channel` is from 1 to 15.
QUENCH_INLINE void signal_warpgroup(int channel) {
  asm volatile("bar.arrive %0, 256;" ::"r"(channel) : "memory");
}
QUENCH_INLINE void await_warpgroup(int channel) {
  asm volatile("bar.sync %0, 256;" ::"r"(channel) : "memory");
}

// A block of kConsumers + 1 warpgroups that has a multiprocessor to itself moves the producer's
// registers to the consumers. Each side calls its function first thing in its branch.
template <int kConsumers>
struct RegisterShares {
  static constexpr int kAtLaunch = 512 / (kConsumers + 1) / 8 * 8;
  static constexpr int kProducer = kConsumers == 2 ? 24 : 32;
  static constexpr int kConsumer = (kAtLaunch * (kConsumers + 1) - kProducer) / kConsumers / 8 * 8;

  static QUENCH_INLINE void become_producer() {
    if constexpr (kConsumers > 1) {
      asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kProducer));
    }
  }
  static QUENCH_INLINE void become_consumer() {
    if constexpr (kConsumers > 1) {
      asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kConsumer));
    }
  }
};

}  // namespace quench::cuda
