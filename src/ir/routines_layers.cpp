// The list of the layers' routines, and the small ones among them.
#include "ir/routines_layers.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/checked.h"
#include "base/text.h"
#include "ir/infer.h"

namespace quench {

void HostSignature::need(bool condition, std::string_view what) const {
  if (condition) return;
  fail(ErrorCode::kInvalidModel, "{} needs {}, but has ({})", op_.routine, what,
       join(operands_, ", ", [](const Type& type) { return to_string(type); }));
}

void HostSignature::takes(size_t operands, size_t integers) const {
  need(operands_.size() == operands && op_.integers.size() == integers,
       fmt::format("{} operands and {} integers", operands, integers));
}

const Type& HostSignature::floats(size_t index, int rank) const {
  const Type& type = operands_[index];
  need((type.dtype == DType::kF32 || type.dtype == DType::kF64) && type.rank() == rank,
       fmt::format("f32 or f64 of rank {}", rank));
  return type;
}

void HostSignature::matches(size_t index, const Type& type) const {
  const Type& given = operands_[index];
  need(given.dtype == type.dtype && given.rank() == type.rank(), to_string(type));
  for (int axis = 0; axis < type.rank(); ++axis) {
    require(
        {Check::Relation::kEqual, given.shape[axis], type.shape[axis],
         fmt::format("{} needs {}, but has {}", op_.routine, to_string(type), to_string(given))},
        checks_);
  }
}

void HostSignature::within(size_t index, int64_t low, int64_t high, std::string_view what) const {
  const Dim& value = op_.integers[index];
  const std::string reason =
      fmt::format("{} must be from {} to {}, but is {}", what, low, high, to_string(value));
  require({Check::Relation::kAtMost, low, value, reason}, checks_);
  require({Check::Relation::kAtMost, value, high, reason}, checks_);
}

namespace {

using Types = std::span<const Type>;

// (x [.., n, n]) -> [..]
Type determinant_type(const Host& op, Types operands, std::vector<Check>& checks) {
  const HostSignature signature(op, operands, checks);
  signature.takes(1, 0);
  Type type = signature.floats(0, std::max(operands[0].rank(), 2));
  type.shape.back() = type.shape.end()[-2];
  signature.matches(0, type);
  type.shape.resize(type.rank() - 2);
  return type;
}

// Gaussian elimination with the largest pivot of each column.
double eliminate(double* matrix, int64_t n) {
  double product = 1;
  for (int64_t k = 0; k < n; ++k) {
    double* row = matrix + k * n;
    double* best = row;
    for (double* other = row + n; other < matrix + n * n; other += n) {
      if (std::abs(other[k]) > std::abs(best[k]) || std::isnan(other[k])) best = other;
    }
    if (best != row) std::swap_ranges(row + k, row + n, best + k);
    product *= best == row ? row[k] : -row[k];
    if (row[k] == 0) continue;
    for (double* other = row + n; other < matrix + n * n; other += n) {
      const double factor = other[k] / row[k];
      for (int64_t j = k + 1; j < n; ++j) other[j] -= factor * row[j];
    }
  }
  return product;
}

void determinant(const RoutineCall& call) {
  if (call.result.size() == 0) return;
  const int64_t n = call.operands[0].shape().back();
  double* matrix = call.scratch.take<double>(n * n).data();
  visit_floats(call.result.dtype(), [&]<class T>(T) {
    for (int64_t i = 0; i < call.result.size(); ++i) {
      std::copy_n(call.operands[0].elements<T>().data() + i * n * n, n * n, matrix);
      call.result.mutable_elements<T>()[i] = static_cast<T>(eliminate(matrix, n));
    }
  });
}

// (x [N, rows, groups, width]) -> [2, N, groups * width]: for each channel, the mean and then the
// variance of its group.
Type moments_type(const Host& op, Types operands, std::vector<Check>& checks) {
  const HostSignature signature(op, operands, checks);
  signature.takes(1, 0);
  const Type& x = signature.floats(0, 4);
  return {x.dtype, {2, x.shape[0], x.shape[2] * x.shape[3]}};
}

// Of a channel's distances from its first element.
struct Totals {
  double sum = 0;
  double squares = 0;

  // Takes in `count` elements whose totals are of distances from a point `shift` further on.
  void add(const Totals& other, double shift, double count) {
    sum += other.sum + count * shift;
    squares += other.squares + shift * (2 * other.sum + count * shift);
  }
};

// A block is summed in T, around its own first row, so that little cancels in the variance.
template <int kWidth, class T>
void add_block(const T* block, int64_t rows, int64_t stride, const T* origin, Totals* totals) {
  std::array<T, kWidth> sums = {};
  std::array<T, kWidth> squares = {};
  for (int64_t i = 1; i < rows; ++i) {
#pragma GCC unroll 1
    for (int c = 0; c < kWidth; ++c) {
      const T distance = block[i * stride + c] - block[c];
      sums[c] += distance;
      squares[c] += distance * distance;
    }
  }
  for (int c = 0; c < kWidth; ++c) {
    totals[c].add({sums[c], squares[c]}, double{block[c]} - origin[c], static_cast<double>(rows));
  }
}

template <class T>
void add_channels(const T* x, int64_t rows, int64_t stride, std::span<Totals> totals) {
  constexpr int64_t kRows = 32;
  constexpr int kWidth = 16;
  for (int64_t first = 0; first < rows; first += kRows) {
    const int64_t count = std::min(kRows, rows - first);
    const T* block = x + first * stride;
    size_t c = 0;
    for (; c + kWidth <= totals.size(); c += kWidth) {
      add_block<kWidth>(block + c, count, stride, x + c, &totals[c]);
    }
    for (; c < totals.size(); ++c) add_block<1>(block + c, count, stride, x + c, &totals[c]);
  }
}

template <class T>
void moments_of(const RoutineCall& call) {
  const Extents& shape = call.operands[0].shape();
  const int64_t rows = shape[1];
  const int64_t width = shape[3];
  const int64_t channels = shape[2] * width;
  const std::span<T> result = call.result.mutable_elements<T>();
  if (call.operands[0].size() == 0) return std::fill(result.begin(), result.end(), T{0});
  const std::span<Totals> all = call.scratch.take<Totals>(shape[0] * channels);
  std::ranges::fill(all, Totals());
  const int64_t parts = std::min<int64_t>(call.pool.threads(), shape[2]);
  call.pool.parallel_for(shape[0] * parts, [&](int64_t task, int /*thread*/) {
    const int64_t first = task % parts * shape[2] / parts;
    const int64_t groups = (task % parts + 1) * shape[2] / parts - first;
    const T* x =
        call.operands[0].elements<T>().data() + task / parts * rows * channels + first * width;
    const int64_t offset = task / parts * channels + first * width;
    add_channels(x, rows, channels, all.subspan(offset, groups * width));
    for (int64_t start = 0; start < groups * width; start += width) {
      Totals group;
      for (int64_t c = start; c < start + width; ++c) {
        group.add(all[offset + c], double{x[c]} - x[start], static_cast<double>(rows));
      }
      const auto count = static_cast<double>(rows * width);
      const double mean = group.sum / count;
      std::fill_n(&result[offset + start], width, static_cast<T>(x[start] + mean));
      std::fill_n(&result[all.size() + offset + start], width,
                  static_cast<T>(std::max(group.squares / count - mean * mean, 0.0)));
    }
  });
}

void group_moments(const RoutineCall& call) {
  visit_floats(call.result.dtype(), [&]<class T>(T) { moments_of<T>(call); });
}

}  // namespace

std::vector<Routine> layer_routines() {
  std::vector<Routine> routines = region_routines();
  routines.insert(routines.end(), {{"determinant", determinant_type, determinant},
                                   {"group_moments", moments_type, group_moments},
                                   fourier_routine(),
                                   suppression_routine()});
  for (const Routine& routine : sample_routines()) routines.push_back(routine);
  return routines;
}

}  // namespace quench
