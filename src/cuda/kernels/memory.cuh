// Moving runs between memory and registers.
//
// Accesses take a predicate rather than sit in a branch: the compiler would move the arithmetic
// into the branch too, and could then no longer interleave one run's work with the next's.
#pragma once

#include "elements.cuh"
#include "parameters.cuh"

namespace quench::cuda {

#define QUENCH_IF(operand, instruction) \
  "{ .reg .pred p; setp.ne.u32 p, " operand ", 0; @p " instruction "; }"

// Elements index..index + kCount of an array; zeros unless `wanted`. The run is aligned to its own
// size, or to 16 bytes.
template <class T, int kCount>
QUENCH_INLINE Run<T, kCount> load_run(Address array, i64 index, bool wanted = true) {
  Run<T, kCount> run = {};
  const Address at = array + index * sizeof(T);
  const u32 on = wanted;
  u32* w = run.words;
  if constexpr (run.kBytes == 1) {
    asm volatile(QUENCH_IF("%2", "ld.global.u8 %0, [%1]") : "+r"(w[0]) : "l"(at), "r"(on));
  } else if constexpr (run.kBytes == 2) {
    asm volatile(QUENCH_IF("%2", "ld.global.u16 %0, [%1]") : "+r"(w[0]) : "l"(at), "r"(on));
  } else if constexpr (run.kBytes == 4) {
    asm volatile(QUENCH_IF("%2", "ld.global.u32 %0, [%1]") : "+r"(w[0]) : "l"(at), "r"(on));
  } else if constexpr (run.kBytes == 8) {
    asm volatile(QUENCH_IF("%3", "ld.global.v2.u32 {%0, %1}, [%2]")
                 : "+r"(w[0]), "+r"(w[1])
                 : "l"(at), "r"(on));
  } else {
#pragma unroll
    for (int i = 0; i < run.kWords; i += 4) {
      asm volatile(QUENCH_IF("%5", "ld.global.v4.u32 {%0, %1, %2, %3}, [%4]")
                   : "+r"(w[i]), "+r"(w[i + 1]), "+r"(w[i + 2]), "+r"(w[i + 3])
                   : "l"(at + 4 * i), "r"(on));
    }
  }
  return run;
}

template <class T, int kCount>
QUENCH_INLINE void store_run(Address array, i64 index, const Run<T, kCount>& run, bool wanted) {
  const Address at = array + index * sizeof(T);
  const u32 on = wanted;
  const u32* w = run.words;
  if constexpr (Run<T, kCount>::kBytes == 1) {
    asm volatile(QUENCH_IF("%2", "st.global.u8 [%1], %0")::"r"(w[0]), "l"(at), "r"(on));
  } else if constexpr (Run<T, kCount>::kBytes == 2) {
    asm volatile(QUENCH_IF("%2", "st.global.u16 [%1], %0")::"r"(w[0]), "l"(at), "r"(on));
  } else if constexpr (Run<T, kCount>::kBytes == 4) {
    asm volatile(QUENCH_IF("%2", "st.global.u32 [%1], %0")::"r"(w[0]), "l"(at), "r"(on));
  } else if constexpr (Run<T, kCount>::kBytes == 8) {
    asm volatile(QUENCH_IF("%3", "st.global.v2.u32 [%2], {%0, %1}")::"r"(w[0]), "r"(w[1]), "l"(at),
                 "r"(on));
  } else {
#pragma unroll
    for (int i = 0; i < Run<T, kCount>::kWords; i += 4) {
      asm volatile(QUENCH_IF("%5", "st.global.v4.u32 [%4], {%0, %1, %2, %3}")::"r"(w[i]),
                   "r"(w[i + 1]), "r"(w[i + 2]), "r"(w[i + 3]), "l"(at + 4 * i), "r"(on));
    }
  }
}

// The elements that one access takes of a run that is aligned only to kAlignment elements.
template <class T, int kCount, int kAlignment>
constexpr int kPieceOf = kAlignment * sizeof(T) >= 16 ? kCount : least(kCount, kAlignment);

template <class T, int kCount, int kAlignment>
QUENCH_INLINE Run<T, kCount> load_pieces(Address array, i64 index, bool wanted) {
  constexpr int kPiece = kPieceOf<T, kCount, kAlignment>;
  Run<T, kCount> run = {};
#pragma unroll
  for (int i = 0; i < kCount; i += kPiece) {
    const auto piece = load_run<T, kPiece>(array, index + i, wanted);
#pragma unroll
    for (int word = 0; word < piece.kWords; ++word) {
      run.words[i * sizeof(T) / 4 + word] |= piece.words[word] << (i * sizeof(T) % 4 * 8);
    }
  }
  return run;
}

template <int kAlignment, class T, int kCount>
QUENCH_INLINE void store_pieces(Address array, i64 index, const Run<T, kCount>& run, bool wanted) {
  constexpr int kPiece = kPieceOf<T, kCount, kAlignment>;
#pragma unroll
  for (int i = 0; i < kCount; i += kPiece) {
    Run<T, kPiece> piece;
#pragma unroll
    for (int word = 0; word < piece.kWords; ++word) {
      piece.words[word] = run.words[i * sizeof(T) / 4 + word] >> (i * sizeof(T) % 4 * 8);
    }
    store_run(array, index + i, piece, wanted);
  }
}

template <class T>
QUENCH_INLINE Wide<T> load_one(Address array, i64 index, bool wanted = true) {
  return load_run<T, 1>(array, index, wanted)[0];
}

template <class T, class Value>
QUENCH_INLINE void store_one(Address array, i64 index, Value value, bool wanted) {
  const Value values[1] = {value};
  store_run(array, index, Run<T, 1>::of(values), wanted);
}

template <class T, int kCount>
QUENCH_INLINE Run<T, kCount> load_shared_run(const u8* pointer) {
  Run<T, kCount> run = {};
  memcpy(run.words, __builtin_assume_aligned(pointer, least(run.kBytes, 16)), run.kBytes);
  return run;
}

// Starts a copy of kBytes to shared memory. Unless `wanted`, it writes zeros.
template <int kBytes>
QUENCH_INLINE void copy_async(u32 to, Address from, bool wanted) {
  const int valid_bytes = wanted ? kBytes : 0;
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                 "r"(valid_bytes)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(to), "l"(from),
                 "r"(valid_bytes), "n"(kBytes)
                 : "memory");
  }
}

QUENCH_INLINE void prefetch_line(Address at) { asm volatile("prefetch.global.L2 [%0];" ::"l"(at)); }

QUENCH_INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Until at most kPending of this thread's committed groups are unfinished.
template <int kPending>
QUENCH_INLINE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

}  // namespace quench::cuda
