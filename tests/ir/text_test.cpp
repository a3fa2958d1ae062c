#include "ir/text.h"

#include <gmock/gmock.h>

#include "ir/graphs.h"

namespace quench {
namespace {

using testing::HasSubstr;

// Every op and every kind of field.
constexpr std::string_view kEverything = R"(graph {
  range n 1 512
  check at_most 2, n "a \"reason\"\x0a"
  check at_most 1, n "a window is never empty"
  %0 = input name="x" dtype=f32 shape=[n, 2] : f32[n, 2]
  %1 = const stored=f32[2, 2] [0.100000001, -0, inf, nan] : f32[2, 2]
  %2 = const stored=i8[1, 2, 16] #0 layout=[1:1, 0:2, 1:16] shape=[2, 3] : i8[2, 3]
  %3 = iota size=floor_div(n, 2) : i64[floor_div(n, 2)]
  %4 = from_dims dtype=i64 shape=[2] values=[-n + 1, min(4, n)] : i64[2]
  %5 = matmul chain_bounded=false zero_point=128 in_f32=false on %0, %1 : f32[n, 2] from "product" in "layer.0", "other"
  %6 = gather axis=0 on %5, %4 : f32[2, 2]
  %7 = concat axis=0 on %5, %6 : f32[n + 2, 2]
  %8 = slice axis=0 start=n - 1 size=n step=-1 on %7 : f32[n, 2]
  %9 = window axis=0 size=2 stride=1 dilation=1 on %8 : f32[n - 1, 2, 2]
  %10 = transpose permutation=[2, 0, 1] on %9 : f32[2, n - 1, 2]
  %11 = reduce op=max on %0 : f32[n, 1]
  %12 = broadcast shape=[n, 2] on %11 : f32[n, 2]
  %13 = row_scale chain_bounded=true limit=127 on %0 : f32[n, 1]
  %14 = cast dtype=u8 on %11 : u8[n, 1]
  %15 = quantize blocks=[1, 0] on %12, %13, %14 : u8[n, 2]
  %16 = dequantize blocks=[1, 0] on %15, %13, %14 : f32[n, 2]
  %17 = reshape shape=[1, 1, n, 2] on %16 : f32[1, 1, n, 2]
  %18 = pool op=max kernel=[1, n] strides=[1, 1] dilations=[1, 1] pads=[0, 0, 0, 0] on %17 : f32[1, 1, 1, 2]
  %19 = attention scale=0.125 mask_replaces=false nan_to_zero=true softcap=0 on %17, %17, %17 : f32[1, n, 1, 2]
  %20, %21 = fused body=graph {
    %0 = input dtype=f32 shape=[n, 2] : f32[n, 2]
    %1 = softmax on %0 : f32[n, 2]
    %2 = layer_norm epsilon=1e-12 on %1 : f32[n, 2]
    %3 = gelu tanh_form=true on %2 : f32[n, 2]
    output "" %1
    output "" %3
  } on %0 : f32[n, 2], f32[n, 2]
  %22 = map op=subtract on %20, %21 : f32[n, 2]
  %23 = reshape shape=[4] on %1 : f32[4]
  %24 = conv kernel=[1, 1] strides=[1, 1] dilations=[1, 1] pads=[0, 0, 0, 0] groups=1 zero_point=128 in_f32=false on %17, %1 : f32[1, 1, n, 2]
  %25 = cast dtype=i64 on %1 : i64[2, 2]
  %26 = resample axis=1 on %0, %25, %1 : f32[n, 2]
  %27 = host routine="cumulative_sum" integers=[0, 0] on %0 : f32[n, 2]
  %28 = to_dims symbols=["j", "k"] on %4 : i64[0]
  %29 = const stored=bool[] [1] : bool[]
  %30 = loop limit=j carried=0 scanned=0 conditional=false body=graph {
    %0 = input name="0" dtype=i64 : i64[]
    output "0" %0
  } : i64[j]
  %31 = if symbols=["m"] then=graph {
    %0 = iota size=k : i64[k]
    output "0" %0
  } else=graph {
    %0 = iota size=j : i64[j]
    output "0" %0
  } on %29 : i64[m]
  %32 = ragged_attention scale=0.5 mask_replaces=false nan_to_zero=false softcap=0 causal=true on %17, %17, %17, %4 : f32[1, n, 1, 2]
  %33 = const stored=u8[2, 1] [33, 67] layout=[1:2, 0:1, 0:nibbles] shape=[2, 2] : u8[2, 2]
  %34 = const stored=f32[1, 2] [0.5, 2] : f32[1, 2]
  %35 = const stored=u8[1, 2] [8, 7] : u8[1, 2]
  %36 = grouped_matmul group=32 rounds=false on %0, %33, %34, %35 : f32[n, 2]
  output "y" %22
}
)";

Graph parse_with_zeros(std::string_view text) {
  return parse(text,
               [](uint64_t, DType dtype, const Extents& shape) { return Tensor(dtype, shape); });
}

Graph read_back(const GraphText& printed) {
  return parse(printed.text, [&](uint64_t number, DType, const Extents& shape) {
    return printed.tensors.at(number).reshaped(shape);
  });
}

TEST(GraphText, PrintsEveryOpAsItWasWritten) {
  const Graph graph = parse_with_zeros(kEverything);
  EXPECT_EQ(print(graph).text, kEverything);
  std::set<size_t> kinds;
  for (const Node& node : graph.nodes) kinds.insert(node.op.index());
  for (const Node& node : graph.producer(20).as<Fused>()->body->nodes)
    kinds.insert(node.op.index());
  EXPECT_EQ(kinds.size(), std::variant_size_v<Op>);
}

TEST(GraphText, BringsRandomGraphsBack) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    const Graph graph = RandomGraph(seed).graph(seed % 2 == 0 ? Builder::Mode::kVerbatim
                                                              : Builder::Mode::kSimplify);
    const GraphText printed = print(graph);
    const Graph parsed = read_back(printed);
    ASSERT_EQ(print(parsed).text, printed.text);
    const Tensor inputs[] = {numbered({2, 3})};
    ASSERT_TRUE(identical(evaluate(parsed, inputs)[0], evaluate(graph, inputs)[0])) << printed.text;
  }
}

TEST(GraphText, KeepsEveryBitOfNumbersOfEachType) {
  std::mt19937 random(0);
  for (int round = 0; round < 500; ++round) {
    Tensor bits(static_cast<DType>(round % static_cast<int>(DType::kBool)), {2});
    for (uint8_t& byte : bits.mutable_elements<uint8_t>()) byte = random();
    if (std::ranges::any_of(to_doubles(bits), [](double x) { return std::isnan(x); })) continue;
    Builder b;
    b.output("y", b.constant(bits));
    const GraphText printed = print(b.finish());
    ASSERT_TRUE(identical(evaluate(read_back(printed), {})[0], bits)) << printed.text;
  }
}

TEST(GraphText, KeepsNamesOfAnyBytes) {
  std::string name(256, '\0');
  std::iota(name.begin(), name.end(), 0);
  Builder b;
  b.output(name, b.scalar(DType::kF32, 1));
  EXPECT_EQ(read_back(print(b.finish())).outputs[0].name, name);
}

TEST(GraphText, GivesAFieldThatIsLeftOutItsDefault) {
  const Graph graph =
      parse_with_zeros("graph { %0=input shape=[3]:f32[3] %1=layer_norm on %0:f32[3] }");
  EXPECT_EQ(graph.nodes[1].as<LayerNorm>()->epsilon, 1e-5);
}

TEST(GraphText, NamesTheLineOfAMistake) {
  const auto third_line = [](const std::string& line) {
    return failure_of(
        [&] { parse_with_zeros("graph {\n%0 = input shape=[3] : f32[3]\n" + line + "}"); });
  };
  EXPECT_THAT(third_line("%1 = swish on %0 : f32[3]"),
              HasSubstr("line 3 of the graph: there is no op \"swish\""));
  EXPECT_THAT(third_line("%1 = gelu on %0 : f32[4]"),
              HasSubstr("said to be f32[4], but is f32[3]"));
  EXPECT_THAT(third_line("%1 = gelu on %1 : f32[3]"), HasSubstr("used before it is defined"));
  EXPECT_THAT(third_line("%2 = gelu on %0 : f32[3]"), HasSubstr("numbered in order"));
}

TEST(GraphText, IsRefusedWhereverItIsCutShort) {
  for (size_t length = 0; length + 1 < kEverything.size(); length += 3) {
    ASSERT_THROW(parse_with_zeros(kEverything.substr(0, length)), Error) << length;
  }
}

TEST(GraphText, IsReadOrRefusedWhateverCharacterChanges) {
  constexpr std::string_view kCharacters = "0123456789-n[]{}%#,:=\"\\ ";
  std::mt19937 random(0);
  int refused = 0;
  for (int round = 0; round < 1500; ++round) {
    std::string text(kEverything);
    text[random() % text.size()] = kCharacters[random() % kCharacters.size()];
    try {
      evaluate(parse_with_zeros(text), {{numbered({3, 2}, DType::kF32)}});
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 1000);
}

}  // namespace
}  // namespace quench
