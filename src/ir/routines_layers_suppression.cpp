// Non-maximum suppression.
#include <algorithm>
#include <array>
#include <cmath>

#include "base/checked.h"
#include "ir/routines_layers.h"

namespace quench {
namespace {

// (boxes [B, N, 4], scores [B, C, N], the most for each class, the greatest overlap, the score to
// exceed or NaN) with the integers room for each class and is_centred -> [1 + B * C * room, 3].
// The first element counts the rows after the first that hold (batch, class, box).
Type suppression_type(const Host& op, std::span<const Type> operands, std::vector<Check>& checks) {
  const HostSignature signature(op, operands, checks);
  signature.takes(5, 2);
  const Shape& scores = signature.floats(1, 3).shape;
  signature.matches(0, {DType::kF32, {scores[0], scores[2], 4}});
  signature.matches(1, {DType::kF32, scores});
  signature.matches(2, {DType::kI64, {}});
  signature.matches(3, {DType::kF32, {}});
  signature.matches(4, {DType::kF32, {}});
  signature.within(0, 0, INT32_MAX, "the number of boxes");
  return {DType::kI64, {scores[0] * scores[1] * op.integers[0] + 1, 3}};
}

// The least y and x, then the greatest.
using Box = std::array<float, 4>;

Box box_at(const float* given, bool is_centred) {
  if (is_centred) {
    return {given[0] - given[2] / 2, given[1] - given[3] / 2, given[0] + given[2] / 2,
            given[1] + given[3] / 2};
  }
  return {std::min(given[0], given[2]), std::min(given[1], given[3]), std::max(given[0], given[2]),
          std::max(given[1], given[3])};
}

// Boxes by coordinate, so that one is compared with several at once.
class KeptBoxes {
 public:
  KeptBoxes(int64_t room, Scratch& scratch) {
    for (std::span<float>& list : sides_) list = scratch.take<float>(room);
  }

  int64_t size() const { return size_; }
  void clear() { size_ = 0; }

  void add(const Box& box) {
    for (size_t side = 0; side < box.size(); ++side) sides_[side][size_] = box[side];
    ++size_;
  }

  bool overlap(const Box& box, float limit) const {
    constexpr int64_t kAtOnce = 32;
    const float area = (box[2] - box[0]) * (box[3] - box[1]);
    int found = 0;
    for (int64_t first = 0; first < size_ && found == 0; first += kAtOnce) {
      const int64_t end = std::min(size_, first + kAtOnce);
      for (int64_t i = first; i < end; ++i) {
        const Box other = {sides_[0][i], sides_[1][i], sides_[2][i], sides_[3][i]};
        const float height = std::min(box[2], other[2]) - std::max(box[0], other[0]);
        const float width = std::min(box[3], other[3]) - std::max(box[1], other[1]);
        const float both = height * width;
        const float either = area + (other[2] - other[0]) * (other[3] - other[1]) - both;
        found += static_cast<int>(height > 0) & static_cast<int>(width > 0) &
                 static_cast<int>(both / either > limit);
      }
    }
    return found > 0;
  }

 private:
  std::array<std::span<float>, 4> sides_;
  int64_t size_ = 0;
};

struct Candidate {
  float score;
  int64_t box;

  // Of equal scores, the earlier box wins.
  bool operator<(const Candidate& other) const {
    return score < other.score || (score == other.score && box > other.box);
  }
};

// A heap, since often only the best few are looked at.
std::span<Candidate> candidates_among(const float* scores, float least, std::span<Candidate> room) {
  size_t count = 0;
  for (int64_t box = 0; box < std::ssize(room); ++box) {
    if (!std::isnan(least) && !(scores[box] > least)) continue;
    room[count++] = {std::isnan(scores[box]) ? -INFINITY : scores[box], box};
  }
  std::make_heap(room.data(), room.data() + count);
  return room.first(count);
}

void non_max_suppression(const RoutineCall& call) {
  const Extents& shape = call.operands[1].shape();
  const int64_t most = std::min(call.operands[2].elements<int64_t>()[0], call.integers[0]);
  const float limit = call.operands[3].elements<float>()[0];
  if (!(limit >= 0 && limit <= 1)) {
    fail(ErrorCode::kInvalidInput, "iou_threshold must be from 0 to 1, but is {}", limit);
  }
  const std::span<int64_t> result = call.result.mutable_elements<int64_t>();
  std::ranges::fill(result, 0);
  if (most <= 0 || call.operands[1].size() == 0) return;
  const std::span<Candidate> room = call.scratch.take<Candidate>(shape[2]);
  KeptBoxes kept(shape[2], call.scratch);
  for (int64_t list = 0; list < shape[0] * shape[1]; ++list, kept.clear()) {
    const int64_t image = list / shape[1];
    const float* boxes = &call.operands[0].elements<float>()[image * shape[2] * 4];
    std::span<Candidate> heap =
        candidates_among(&call.operands[1].elements<float>()[list * shape[2]],
                         call.operands[4].elements<float>()[0], room);
    for (; !heap.empty() && kept.size() < most; heap = heap.first(heap.size() - 1)) {
      std::pop_heap(heap.begin(), heap.end());
      const Box box = box_at(boxes + heap.back().box * 4, call.integers[1] != 0);
      if (kept.overlap(box, limit)) continue;
      kept.add(box);
      std::ranges::copy(std::array{image, list % shape[1], heap.back().box},
                        &result[3 * ++result[0]]);
    }
  }
}

}  // namespace

Routine suppression_routine() {
  return {"non_max_suppression", suppression_type, non_max_suppression};
}

}  // namespace quench
