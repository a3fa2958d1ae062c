// Files, inputs and the corners of operators. tests/cli runs the standard's own operator tests.
#include "onnx/import.h"

#include <gmock/gmock.h>

#include "ir/graphs.h"
#include "onnx/model_writer.h"
#include "support/temporary_folder.h"

namespace quench::onnx {
namespace {

using namespace writer;
using testing::AllOf;
using testing::HasSubstr;
using Reals = std::vector<double>;

constexpr int64_t kEnd = std::numeric_limits<int64_t>::max();

class Import : public testing::Test {
 protected:
  Graph read(const std::string& bytes, const ShapeRequests& requests = {}) {
    // A graph keeps its file mapped, so no file is written twice.
    const std::string name = "m/" + std::to_string(files_++) + ".onnx";
    return import_model(folder_.write(name, bytes), requests).graph;
  }

  std::string refusal(const std::string& bytes, const ShapeRequests& requests = {}) {
    return failure_of([&] { read(bytes, requests); });
  }

  Reals run(const std::string& bytes, const std::vector<Tensor>& inputs = {}) {
    return to_doubles(evaluate(read(bytes), inputs)[0]);
  }

  static std::string output_type(const Graph& graph) {
    return to_string(graph.type(graph.outputs[0].value));
  }

  // Two floats in another file.
  static std::string external(const std::string& location, const std::string& offset) {
    const Fields data = field(13, field(1, "location") + field(2, location)) +
                        field(13, field(1, "offset") + field(2, offset)) + field(14, 1);
    return model(initializer("y", kFloat, {2}, data));
  }

  TemporaryFolder folder_;
  int files_ = 0;
};

// x [batch, tokens, 4] -> softmax((x w)[:, 1:]), with the last axis split in two.
std::string small_model() {
  return model(input("x", {"batch", "tokens", "4"}) +
               initializer("w", kFloat, {4, 4}, field(9, raw_floats(std::vector<float>(16, 1)))) +
               list("one", {1}) + list("end", {kEnd}) + list("heads", {-1, 2}) +
               node("MatMul", {"x", "w"}, "a") + node("Slice", {"a", "one", "end", "one"}, "b") +
               node("Shape", {"b"}, "c", attribute("end", 2)) +
               node("Concat", {"c", "heads"}, "d", attribute("axis", 0)) +
               node("Reshape", {"b", "d"}, "e") + node("Softmax", {"e"}, "y"));
}

TEST_F(Import, TurnsShapeArithmeticIntoSizes) {
  const Graph graph = read(small_model());
  EXPECT_EQ(output_type(graph), "f32[batch, tokens - min(1, tokens), 2, 2]");
  for (const Node& node : graph.nodes) EXPECT_FALSE((is_any<FromDims, Concat>(node.op)));
}

TEST_F(Import, NarrowsOpenSizesAsAsked) {
  const Graph graph = read(small_model(), {.dims = {{"batch", 1, 8}, {"tokens", 5, 5}}});
  EXPECT_EQ(output_type(graph), "f32[batch, 4, 2, 2]");
  ASSERT_EQ(graph.ranges.size(), 1U);
  EXPECT_EQ(graph.ranges[0].high, 8);
  EXPECT_EQ(output_type(read(small_model(), {.shapes = {{"x", {2, 3, 4}}}})), "f32[2, 2, 2, 2]");
  EXPECT_THAT(refusal(small_model(), {.dims = {{"length", 1, 1}}}), HasSubstr("batch, tokens"));
  EXPECT_THAT(refusal(small_model(), {.shapes = {{"x", {2, 3, 5}}}}), HasSubstr("conflicts"));
}

TEST_F(Import, GivesSizesOneSymbolOnlyIfTheyHaveOneName) {
  const Graph graph = read(model(input("y", {"a b", "a-b", "a b", "?", "?"})));
  EXPECT_EQ(output_type(graph), "f32[a_b, a_b_, a_b, y_3, y_4]");
}

TEST_F(Import, TakesAnInputWithAnInitializerForAConstant) {
  EXPECT_EQ(run(model(input("y", {"1"}, kInt64) + list("y", {7}))), Reals{7});
}

TEST_F(Import, NotesTheNodeAndTheModuleThatANodeCameFrom) {
  const Fields scopes = field(1, "namespace") + field(2, ": Net/body.act: Tanh/tanh: aten.tanh");
  const Graph graph =
      read(model(input("x", {}) + node("Tanh", {"x"}, "y", field(3, "n0") + field(9, scopes))));
  EXPECT_EQ(label_of(graph.nodes.back().sources), R"("n0" in "body.act")");
}

TEST_F(Import, ReadsElementsInEachEncodingAndAtAnyAlignment) {
  const std::string floats = raw_floats({1.5, -2});
  for (size_t shift = 0; shift < 4; ++shift) {
    const Fields comment = field(12, std::string(shift, ' '));
    const Graph graph = read(model(initializer("y", kFloat, {2}, comment + field(9, floats))));
    const Tensor y = evaluate(graph, {})[0];
    EXPECT_EQ(reinterpret_cast<uintptr_t>(y.data()) % alignof(float), 0U);
    EXPECT_EQ(to_doubles(y), (Reals{1.5, -2}));
  }
  EXPECT_EQ(run(model(initializer("y", kFloat, {2}, field(4, floats)))), (Reals{1.5, -2}));
  EXPECT_EQ(run(model(initializer("y", kFloat16, {}, field(5, 0x3e00)))), Reals{1.5});
  EXPECT_EQ(run(model(initializer("y", kInt32, {}, field(5, varint(-3))))), Reals{-3});
}

TEST_F(Import, RefusesATensorWhoseDataDoesNotFitItsShape) {
  const auto refused = [&](ElementType type, const Extents& shape, const Fields& data) {
    return refusal(model(initializer("y", type, shape, data)));
  };
  EXPECT_THAT(refused(kFloat, {2}, field(9, "four")), HasSubstr("tensor \"y\": it has 4 bytes"));
  EXPECT_THAT(refused(kInt64, {1LL << 40}, field(7, 1)), HasSubstr("it has 1 values"));
  EXPECT_THAT(refused(kFloat, {-1}, field(9, "")), HasSubstr("negative"));
  EXPECT_THAT(refused(kFloat, {1LL << 32, 1LL << 32}, field(9, "")), HasSubstr("too many"));
  EXPECT_THAT(refused(kString, {}, ""), HasSubstr("string"));
}

TEST_F(Import, ReadsExternalDataOnlyFromWithinTheModelsFolder) {
  folder_.write("m/inside.bin", raw_floats({1, 2, 3}));
  const std::filesystem::path outside = folder_.write("outside.bin", raw_floats({1, 2}));
  std::filesystem::create_symlink(outside, folder_ / "m/link.bin");
  EXPECT_EQ(run(external("inside.bin", "4")), (Reals{2, 3}));
  EXPECT_THAT(refusal(external("inside.bin", "8")), HasSubstr("past the end"));
  EXPECT_THAT(refusal(external("inside.bin", "-4")), HasSubstr("offset"));
  EXPECT_THAT(refusal(external("absent.bin", "0")), HasSubstr("absent.bin"));
  for (const std::string& location : {outside.string(), {"../outside.bin"}, {"link.bin"}}) {
    EXPECT_THAT(refusal(external(location, "0")), HasSubstr("not inside"));
  }
}

TEST_F(Import, FollowsTheLinksOfAHubsCache) {
  folder_.write("blobs/1", external("model.data", "0"));
  folder_.write("blobs/2", raw_floats({4, 5}));
  std::filesystem::create_directories(folder_ / "snapshots/main");
  std::filesystem::create_symlink("../../blobs/1", folder_ / "snapshots/main/model.onnx");
  std::filesystem::create_symlink("../../blobs/2", folder_ / "snapshots/main/model.data");
  const Graph graph = import_model(folder_ / "snapshots/main/model.onnx", {}).graph;
  EXPECT_EQ(to_doubles(evaluate(graph, {})[0]), (Reals{4, 5}));
}

TEST_F(Import, NamesAllUnknownOperatorsAtOnce) {
  EXPECT_THAT(refusal(model(node("Foo", {}, "a") + node("Foo", {}, "b") +
                            node("Add", {}, "y", field(7, "com.example")))),
              AllOf(HasSubstr("Foo (2 nodes)"), HasSubstr("com.example.Add (1 node)")));
}

TEST_F(Import, RefusesOpsetsWhoseMeaningItDoesNotKnow) {
  for (const int64_t opset : {0, 1000}) {
    EXPECT_THAT(refusal(model(input("y", {}), opset)), HasSubstr("version_converter"));
  }
}

TEST_F(Import, NamesTheNodeThatIsWrong) {
  const Fields x = input("x", {"2"});
  EXPECT_THAT(refusal(model(x + node("Add", {"x"}, "y"))),
              HasSubstr("Add node \"y\": its input 1 is missing"));
  EXPECT_THAT(refusal(model(x + node("Add", {"x", "y"}, "y"))), HasSubstr("nothing defines \"y\""));
  EXPECT_THAT(refusal(model(x + node("Neg", {"x"}, "x"))), HasSubstr("defined twice"));
  EXPECT_THAT(refusal(model(x + input("s", {"k"}, kInt64) + node("Reshape", {"x", "s"}, "y"))),
              HasSubstr("fixed length"));
}

TEST_F(Import, SaysWhatAFileIsIfItIsNoModel) {
  EXPECT_THAT(refusal(""), HasSubstr("empty"));
  EXPECT_THAT(refusal("version https://git-lfs.github.com/spec/v1"), HasSubstr("git lfs pull"));
  EXPECT_THAT(refusal("PK\x03\x04"), HasSubstr("zip archive"));
  EXPECT_THAT(refusal(small_model() + small_model()), HasSubstr("two files joined"));
}

TEST_F(Import, RefusesAFileWhereverItIsCutShort) {
  const std::string whole = small_model();
  for (size_t length = 0; length < whole.size(); ++length) {
    ASSERT_THROW(read(whole.substr(0, length)), Error) << length;
  }
}

TEST_F(Import, RunsOrRefusesAFileWhateverBitChanges) {
  const std::string whole = small_model();
  size_t refused = 0;
  for (size_t bit = 0; bit < whole.size() * 8; bit += 3) {
    std::string bytes = whole;
    bytes[bit / 8] ^= 1 << bit % 8;
    try {
      run(bytes, {numbered({2, 3, 4}, DType::kF32)});
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, whole.size());
}

TEST_F(Import, SlicesAnOpenSizeAsPythonDoes) {
  const auto sliced = [&](int64_t start, int64_t end, int64_t step, int64_t size) {
    return run(model(input("x", {"n"}) + list("start", {start}) + list("end", {end}) +
                     list("step", {step}) + node("Slice", {"x", "start", "end", "", "step"}, "y")),
               {numbered({size}, DType::kF32)});
  };
  EXPECT_EQ(sliced(-3, kEnd, 2, 5), (Reals{2, 4}));
  EXPECT_EQ(sliced(-3, kEnd, 2, 2), Reals{0});
  EXPECT_EQ(sliced(3, -kEnd - 1, -1, 3), (Reals{2, 1, 0}));
  EXPECT_EQ(sliced(3, -kEnd - 1, -1, 0), Reals{});
  EXPECT_EQ(sliced(2, -2, 1, 3), Reals{});
}

TEST_F(Import, RefusesAReshapeWhoseZeroOnlyTurnsUpInTheRun) {
  // At n = 0 the target is [3, 0], which stands for [3, 3].
  const std::string bytes =
      model(input("x", {"n", "3"}) + node("Shape", {"x"}, "shape", attribute("end", 1)) +
            list("three", {3}) + node("Concat", {"three", "shape"}, "to", attribute("axis", 0)) +
            node("Reshape", {"x", "to"}, "y"));
  EXPECT_EQ(run(bytes, {numbered({1, 3}, DType::kF32)}), (Reals{0, 1, 2}));
  EXPECT_THAT(failure_of([&] { run(bytes, {Tensor(DType::kF32, {0, 3})}); }),
              HasSubstr("needs n to be positive"));
}

TEST_F(Import, NormalizesAllLaterAxesTogetherBeforeOpset13) {
  const Fields graph = input("x", {"1", "2", "2"}) + node("Softmax", {"x"}, "y");
  EXPECT_EQ(run(model(graph, 11), {Tensor(DType::kF32, {1, 2, 2})}), Reals(4, 0.25));
  EXPECT_EQ(run(model(graph, 13), {Tensor(DType::kF32, {1, 2, 2})}), Reals(4, 0.5));
}

TEST_F(Import, CountsInFloatsUpToAnOpenSize) {
  const Fields graph = input("x", {"n"}) +
                       initializer("one", kFloat, {}, field(4, raw_floats({1}))) +
                       node("Size", {"x"}, "n") + node("CastLike", {"n", "x"}, "limit") +
                       node("Range", {"one", "limit", "one"}, "y");
  EXPECT_EQ(run(model(graph), {Tensor(DType::kF32, {4})}), (Reals{1, 2, 3}));
}

TEST_F(Import, TakesTheNormOfHalfFloatsWhoseSquaresOverflow) {
  const std::string bytes = model(input("x", {"2"}, kFloat16) + node("ReduceL2", {"x"}, "y"));
  EXPECT_EQ(run(bytes, {cast(floats({2}, {300, 400}), DType::kF16)}), Reals{500});
}

TEST_F(Import, KeepsAnInfinityOutOfTheSumsBeforeIt) {
  const double infinity = std::numeric_limits<double>::infinity();
  const Fields graph = input("x", {"n"}) + list("axis", {0}) + node("CumSum", {"x", "axis"}, "y");
  EXPECT_EQ(run(model(graph), {floats({3}, {1, 2, infinity})}), (Reals{1, 3, infinity}));
}

TEST_F(Import, TakesTheFirstNanForTheLargestAsNumpyDoes) {
  const std::string bytes = model(input("x", {"n"}) + node("ArgMax", {"x"}, "y"));
  EXPECT_EQ(run(bytes, {floats({4}, {9, std::nan(""), std::nan(""), 10})}), Reals{1});
}

TEST_F(Import, RefusesAnAttributeOfAnotherType) {
  EXPECT_THAT(refusal(model(input("x", {"2", "2"}) +
                            node("Transpose", {"x"}, "y", real_attribute("perm", 1)))),
              HasSubstr("perm, with integers"));
}

}  // namespace
}  // namespace quench::onnx
