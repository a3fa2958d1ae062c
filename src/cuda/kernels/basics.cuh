// What kernels would otherwise take from the standard library, which NVRTC does not have.
#pragma once

#include "parameters.cuh"

namespace quench::cuda {

using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

// The generated source defines this. It can be older than what the kernel is compiled for, which
// is how a new GPU tests the paths of old ones.
constexpr int kArchitecture = QUENCH_ARCHITECTURE;

constexpr u32 kAllLanes = 0xffffffffU;

#define QUENCH_INLINE __device__ __forceinline__
#define QUENCH_LAMBDA __attribute__((always_inline))

template <class A, class B>
constexpr bool kSame = false;
template <class A>
constexpr bool kSame<A, A> = true;

template <bool kCondition, class A, class B>
struct Choice {
  using Type = A;
};
template <class A, class B>
struct Choice<false, A, B> {
  using Type = B;
};
template <bool kCondition, class A, class B>
using Either = typename Choice<kCondition, A, B>::Type;

constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }
constexpr int round_up(int a, int multiple) { return ceil_div(a, multiple) * multiple; }
constexpr int least(int a, int b) { return a < b ? a : b; }
constexpr int greatest(int a, int b) { return a > b ? a : b; }

QUENCH_INLINE float infinity() { return __int_as_float(0x7f800000); }

template <class... Types>
struct Tuple {
  static constexpr int kSize = 0;
};
template <class First, class... Rest>
struct Tuple<First, Rest...> {
  static constexpr int kSize = 1 + sizeof...(Rest);
  First first;
  Tuple<Rest...> rest;
};

template <int kIndex, class AnyTuple>
QUENCH_INLINE auto& item(AnyTuple& tuple) {
  if constexpr (kIndex == 0) {
    return tuple.first;
  } else {
    return item<kIndex - 1>(tuple.rest);
  }
}

template <int kIndex, class AnyTuple>
struct ItemOf {
  using Type = typename ItemOf<kIndex - 1, decltype(AnyTuple::rest)>::Type;
};
template <class AnyTuple>
struct ItemOf<0, AnyTuple> {
  using Type = decltype(AnyTuple::first);
};
template <int kIndex, class AnyTuple>
using Item = typename ItemOf<kIndex, AnyTuple>::Type;

template <template <class> class Wrapper, class AnyTuple>
struct WrappedOf;
template <template <class> class Wrapper, class... Types>
struct WrappedOf<Wrapper, Tuple<Types...>> {
  using Type = Tuple<Wrapper<Types>...>;
};
// Tuple<A, B> -> Tuple<Wrapper<A>, Wrapper<B>>
template <template <class> class Wrapper, class AnyTuple>
using Wrapped = typename WrappedOf<Wrapper, AnyTuple>::Type;

// Calls visit<index, type>() for each of a tuple's types.
template <class AnyTuple, int kIndex = 0, class Visit>
QUENCH_INLINE void for_each_type(const Visit& visit) {
  if constexpr (kIndex < AnyTuple::kSize) {
    visit.template operator()<kIndex, Item<kIndex, AnyTuple>>();
    for_each_type<AnyTuple, kIndex + 1>(visit);
  }
}

// The index-th of `count` things, in that direction.
QUENCH_INLINE u32 in_order(Direction direction, u32 index, u32 count) {
  return direction == Direction::kForwards ? index : count - 1 - index;
}

QUENCH_INLINE int lane_index() { return threadIdx.x % 32; }

// The same, but the compiler cannot hoist what follows from it out of a loop, where it would hold
// registers throughout.
QUENCH_INLINE int fresh_lane_index() {
  int lane;
  asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
  return lane;
}

// The shuffle tells the compiler that all lanes agree, so what follows from the index can live in
// uniform registers.
QUENCH_INLINE int warp_index() { return __shfl_sync(kAllLanes, threadIdx.x / 32, 0); }

// The block's shared memory, whose size the host gave at launch.
template <class Layout, int kBytes>
QUENCH_INLINE Layout& shared_memory() {
  static_assert(sizeof(Layout) <= kBytes, "the host asks for too little shared memory");
  extern __shared__ __align__(1024) u8 shared_bytes[];
  return *reinterpret_cast<Layout*>(shared_bytes);
}

QUENCH_INLINE u32 shared_address(const void* pointer) {
  return static_cast<u32>(__cvta_generic_to_shared(pointer));
}

// A kernel may start while those before it in the stream still run. Until this returns, it must
// write no global memory and read only constants. Every kernel calls it, so waiting for one means
// waiting for all before it.
QUENCH_INLINE void await_earlier_kernels() {
  if constexpr (kArchitecture >= 90) asm volatile("griddepcontrol.wait;" ::: "memory");
}

QUENCH_INLINE void let_next_kernel_start() {
  if constexpr (kArchitecture >= 90) asm volatile("griddepcontrol.launch_dependents;");
}

}  // namespace quench::cuda
