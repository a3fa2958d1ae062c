// Files and sessions.
#include <gmock/gmock.h>

#include <cstring>
#include <thread>

#include "api/model_state.h"
#include "base/hash.h"
#include "support/allocations.h"
#include "support/running.h"
#include "support/temporary_folder.h"

namespace quench {
namespace {

using testing::AllOf;
using testing::HasSubstr;

Model model_of(Graph graph, Choices choices = {}) {
  const std::unique_ptr<Backend> backend = cpu::make_backend(cpu::best_isa());
  Pipeline pipeline(std::move(graph));
  pack_for(*backend, pipeline);
  const ModelFile file = {pipeline.finish(), "cpu:avx2", "int8", std::move(choices)};
  return make_model(file, lower(file.graph, *backend));
}

// From indices below 10 to attention between 8-bit products.
Graph encoder(int64_t width) {
  Builder b;
  const Dim tokens = Dim::symbol("tokens");
  const Value indices = input(b, {tokens}, DType::kI64);
  b.set_sources({{"embedding"}});
  const Value x = gather(weights(b, {10, width}), indices, 0);
  b.set_sources({{"block"}});
  const Value y =
      quantized_product(applied(LayerNorm{}, x), random_tensor({width, width}, 1), true);
  const Value heads = transpose(reshape(y, {1, tokens, 2, width / 2}), {0, 2, 1, 3});
  const Value mixed = reshape(b.add(Attention{0.1}, {heads, heads, heads}), x.shape());
  return graph_of(
      {concat({{x, quantized_product(mixed, random_tensor({width, 5}, 2), false)}}, 1)});
}

std::vector<Tensor> sentence(int64_t tokens) {
  return {random_tensor({tokens}, 1, DType::kI64, 0, 10)};
}

Tensor first_output(const Model& model, const std::vector<Tensor>& inputs) {
  return Session(model, 1).run(inputs)[0].clone();
}

TEST(ModelFile, ComesBackWithTheSameResultsChoicesAndBytes) {
  const TemporaryFolder folder;
  const Model model = model_of(encoder(8), {"another CPU", {{UINT64_MAX, 64, 2, "winner"}}});
  const size_t bytes = model.save(folder / "a");
  EXPECT_EQ(bytes, std::filesystem::file_size(folder / "a"));
  const Model loaded = Model::load(folder / "a");
  EXPECT_THAT(loaded.notes(), testing::ElementsAre(HasSubstr("tuned on \"another CPU\"")));
  loaded.save(folder / "b");
  EXPECT_EQ(content_of(folder / "a"), content_of(folder / "b"));
  // Replacing the file leaves the model as it was.
  model_of(encoder(4)).save(folder / "a");
  EXPECT_TRUE(identical(first_output(loaded, sentence(9)), first_output(model, sentence(9))));
}

TEST(ModelFile, IsRefusedWhenCutShortAndRefusedOrUnharmedByAFlippedBit) {
  const TemporaryFolder folder;
  const Model model = model_of(encoder(4));
  const Tensor expected = first_output(model, sentence(3));
  model.save(folder / "whole");
  const std::string whole = content_of(folder / "whole");
  for (size_t at = 0; at < whole.size(); at += at < 128 ? 1 : 7) {
    SCOPED_TRACE(at);
    ASSERT_THROW(Model::load(folder.write("cut", whole.substr(0, at))), Error);
    std::string flipped = whole;
    flipped[at] = static_cast<char>(flipped[at] ^ (1 << at % 8));
    try {
      ASSERT_TRUE(identical(
          first_output(Model::load(folder.write("flipped", flipped)), sentence(3)), expected));
    } catch (const Error& error) {
      ASSERT_THAT(error.what(), testing::ContainsRegex("flipped.*(damaged|not a .qnch|version)"));
    }
  }
}

// With a text in its manifest replaced, and the header made to match.
std::string forged(std::string file, std::string_view text, std::string_view replacement) {
  const size_t start = file.rfind("{\"frozen_inputs\"");
  file.replace(file.find(text, start), text.size(), replacement);
  const uint64_t fields[] = {file.size(), file.size() - start, hash_text(file.substr(start))};
  std::memcpy(&file[16], fields, sizeof(fields));
  return file;
}

TEST(ModelFile, IsRefusedWithAManifestOfWrongNumbersOrEndlessNesting) {
  const TemporaryFolder folder;
  model_of(encoder(4), {"another CPU", {{7, 64, 2, "winner"}}}).save(folder / "whole");
  const std::string whole = content_of(folder / "whole");
  const auto failure_with = [&](std::string_view text, std::string_view replacement) {
    return failure_of([&] { Model::load(folder.write("a", forged(whole, text, replacement))); });
  };
  for (const auto& [key, value] :
       {std::pair("offset", 64), {"step", 7}, {"rows", 64}, {"threads", 2}}) {
    for (const char* wrong : {"1e80", "64.5", "-1", "true", "18446744073709551616"}) {
      EXPECT_THAT(
          failure_with(fmt::format("\"{}\":{}", key, value), fmt::format("\"{}\":{}", key, wrong)),
          AllOf(HasSubstr(key), HasSubstr("no whole number")));
    }
  }
  EXPECT_THAT(failure_with("\"threads\":2", "\"threads\":4294967298"),
              HasSubstr("no whole number"));
  const std::string nested = std::string(300'000, '[') + std::string(300'000, ']');
  for (const char* key : {"kernels", "remarks", "ragged", "tuning", "frozen_inputs"}) {
    EXPECT_THAT(failure_with("\"writer\"", fmt::format("\"{}\":{},\"writer\"", key, nested)),
                HasSubstr("malformed"));
  }
}

TEST(Session, NamesTheNodeOfABadIndexAndStaysUsable) {
  const Model model = model_of(encoder(64));
  Session session(model, 2);
  for (const int64_t bad : {int64_t{10}, int64_t{-11}, INT64_MAX, INT64_MIN}) {
    std::vector<Tensor> inputs = sentence(200);
    inputs[0].mutable_elements<int64_t>()[199] = bad;
    EXPECT_THAT(failure_of([&] { session.run(inputs); }),
                AllOf(HasSubstr("embedding"), HasSubstr(std::to_string(bad))));
    EXPECT_TRUE(identical(session.run(sentence(200))[0], first_output(model, sentence(200))));
  }
}

TEST(Session, EndsARunThatIsCancelledOrLateAndStaysUsable) {
  const Model model = model_of(encoder(64));
  const Tensor expected = first_output(model, sentence(200));
  Session session(model, 2);
  std::thread([&] { session.cancel(); }).join();
  EXPECT_THAT(failure_of([&] { session.run(sentence(200)); }), HasSubstr("cancelled"));
  EXPECT_TRUE(identical(session.run(sentence(200))[0], expected));
  session.set_deadline(1e-9);
  EXPECT_THAT(failure_of([&] { session.run(sentence(200)); }), HasSubstr("deadline"));
  session.set_deadline(std::nullopt);
  EXPECT_TRUE(identical(session.run(sentence(200))[0], expected));
  EXPECT_THAT(failure_of([&] { session.set_deadline(NAN); }), HasSubstr("positive"));
}

TEST(Session, RefusesInputsOfAnotherCountTypeOrRank) {
  Session session(model_of(encoder(4)), 1);
  session.run(sentence(2));
  for (const std::vector<Tensor>& inputs : {std::vector<Tensor>(),
                                            {numbered({2}), numbered({2})},
                                            {numbered({2}, DType::kI32)},
                                            {numbered({2, 1})}}) {
    EXPECT_THROW(session.run(inputs), Error);
  }
}

TEST(Session, GivesTheSameResultsWhateverShapesCameBefore) {
  const Model model = model_of(encoder(8));
  Session session(model, 2);
  // More shapes than it remembers, growing and shrinking.
  for (int64_t run = 0; run < 150; ++run) {
    const std::vector<Tensor> inputs = sentence(run % 2 == 0 ? run : run % 7);
    ASSERT_TRUE(identical(session.run(inputs)[0], first_output(model, inputs))) << run;
  }
}

TEST(Session, OfEightOnOneModelGiveTheSameResultsAtChangingShapes) {
  const Model model = model_of(encoder(64));
  // Of its own, so that the threads are the first to use the other's caches.
  const Model alone = model_of(encoder(64));
  std::vector<Tensor> expected;
  while (expected.size() < 70)
    expected.push_back(first_output(alone, sentence(std::ssize(expected))));
  std::vector<std::jthread> threads;
  for (unsigned seed = 0; seed < 8; ++seed) {
    threads.emplace_back([&, seed] {
      std::mt19937 random(seed);
      Session session(model, 1 + static_cast<int>(seed % 2));
      for (int run = 0; run < 100; ++run) {
        const auto tokens = static_cast<int64_t>(random() % expected.size());
        ASSERT_TRUE(identical(session.run(sentence(tokens))[0], expected[tokens]));
      }
    });
  }
}

TEST(Session, TakesItsOwnOutputsAsInputs) {
  for (const bool grows : {false, true}) {
    Builder b;
    const Value x = input(b, {Dim::symbol("rows"), 40});
    const Value y = matmul(matmul(matmul(x, weights(b, {40, 40})), weights(b, {40, 40})),
                           weights(b, {40, 40})) +
                    x;
    const Graph graph = graph_of({grows ? concat({{y, x}}, 0) : y});
    Session session(model_of(graph), 1);
    std::vector<Tensor> expected = random_inputs(graph, {{"rows", 9}});
    std::span<const Tensor> state = session.run(expected);
    expected = evaluate(graph, expected);
    for (int step = 0; step < 3; ++step) {
      state = session.run(state);
      expected = evaluate(graph, expected);
      ASSERT_TRUE(are_close(state, expected));
    }
  }
}

TEST(Session, AllocatesNothingAtShapesThatItHasSeen) {
  const Model model = model_of(encoder(64));
  const std::vector<Tensor> inputs[] = {sentence(3), sentence(200)};
  for (const int threads : {1, 2}) {
    const int64_t at_first = allocation_count();
    Session session(model, threads);
    for (const std::vector<Tensor>& one : inputs) session.run(one);
    const int64_t before = allocation_count();
    for (int run = 0; run < 4; ++run) session.run(inputs[run % 2]);
    EXPECT_EQ(allocation_count(), before);
    EXPECT_GT(before, at_first);
  }
}

}  // namespace
}  // namespace quench
