#include "data/batches.h"

#include <gmock/gmock.h>

#include "ir/graphs.h"

namespace quench::data {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Graph taking(const std::vector<Input>& inputs, const std::vector<SymbolRange>& ranges = {}) {
  Builder b;
  b.inherit_facts({}, ranges);
  for (const Input& input : inputs) b.output(input.name, b.add(input));
  return b.finish();
}

Input rows_of(const char* name, const Dim& batch = Dim::symbol("batch")) {
  return {name, DType::kI64, {batch}};
}

// The elements of the last input, in each batch.
std::vector<Extents> cut(const std::vector<Record>& records, const Graph& graph,
                         std::optional<int64_t> size = {}) {
  std::vector<Extents> pieces;
  Batches batches(Dataset(records), graph, size);
  while (const std::optional<Batch> batch = batches.next())
    pieces.push_back(to_integers(batch->inputs.back()));
  return pieces;
}

TEST(Batches, CutEachRecordInOrderAndSkipEmptyOnes) {
  EXPECT_THAT(cut({{{"x", numbered({3})}}, {{"x", numbered({0})}}, {{"", numbered({2})}}},
                  taking({rows_of("x")}), 2),
              ElementsAre(Extents{0, 1}, Extents{2}, Extents{0, 1}));
}

TEST(Batches, RepeatTheLastSampleToFillWhatTheModelNeeds) {
  const std::vector<Record> records = {{{"x", numbered({4})}}};
  EXPECT_THAT(cut(records, taking({rows_of("x", 3)})),
              ElementsAre(Extents{0, 1, 2}, Extents{3, 3, 3}));
  EXPECT_THAT(cut(records, taking({rows_of("x")}, {{"batch", 2, 3}})),
              ElementsAre(Extents{0, 1, 2}, Extents{3, 3}));
  EXPECT_THAT(failure_of([&] { cut(records, taking({rows_of("x", 3)}), 2); }),
              HasSubstr("its batch size is 3"));
}

TEST(Batches, CutInputsWithASampleAxisAndPassOthersWhole) {
  const std::vector<Record> records = {{{"x", numbered({2})}, {"y", numbered({2})}}};
  EXPECT_THAT(cut(records, taking({rows_of("x"), rows_of("y", Dim::symbol("own"))}), 1),
              ElementsAre(Extents{0}, Extents{1}));
  EXPECT_THAT(cut(records, taking({rows_of("x"), rows_of("y", 2)}), 1),
              ElementsAre(Extents{0, 1}, Extents{0, 1}));
}

TEST(Batches, RefuseInputsWithDifferentCountsOfSamples) {
  const std::vector<Record> records = {{{"x", numbered({2})}, {"y", numbered({3})}}};
  EXPECT_THAT(failure_of([&] { cut(records, taking({rows_of("x"), rows_of("y")})); }),
              HasSubstr("\"y\" has 3 samples, but \"x\" has 2"));
}

TEST(InputsFrom, ConvertsOnlyValuesThatFit) {
  const Graph graph = taking({{"x", DType::kI8, {1}}});
  const auto take = [&](const Tensor& array) { return inputs_from({{"x", array}}, graph)[0]; };
  EXPECT_TRUE(identical(take(integers({1}, {-128})), integers({1}, {-128}, DType::kI8)));
  EXPECT_THAT(failure_of([&] { take(integers({1}, {128})); }), HasSubstr("do not fit"));
  EXPECT_THAT(failure_of([&] { take(floats({1}, {1})); }), HasSubstr("has type f32"));
  EXPECT_THAT(failure_of([&] { inputs_from({}, graph); }), HasSubstr("it has no arrays"));
}

}  // namespace
}  // namespace quench::data
