// If.
#include "base/fail.h"
#include "ir/compose.h"
#include "ir/decoder_inputs.h"
#include "ir/match.h"
#include "ir/regions.h"
#include "ir/run_time_sizes.h"
#include "ir/symbols.h"
#include "onnx/inputs.h"
#include "onnx/scope.h"

namespace quench::onnx {
namespace {

// A branch made in a region of its own, or why its types do not work out.
struct Branch {
  std::unique_ptr<Region> region;
  Items results;
  std::optional<Error> error;

  int total_rank() const {
    int total = 0;
    for (const Value value : flatten(results)) total += value.rank();
    return total;
  }
};

// What a condition on one size is throughout that size's range, if the range decides it.
std::optional<bool> decided_by_range(Value condition, std::span<const SymbolRange> ranges) {
  constexpr int64_t kWidestRange = 1 << 16;
  const std::optional<std::vector<Dim>> truth = dims_in(condition);
  if (!truth) return std::nullopt;
  Symbols symbols;
  collect_symbols(*truth, symbols);
  for (const auto& [symbol, low, high] : ranges) {
    if (symbols != Symbols{symbol} || high - low > kWidestRange) continue;
    const int64_t first = truth->front().evaluate({{symbol, high}});
    for (int64_t size = low; size < high; ++size) {
      if (truth->front().evaluate({{symbol, size}}) != first) return std::nullopt;
    }
    return first != 0;
  }
  return std::nullopt;
}

class IfTranslation {
 public:
  IfTranslation(const Scope& scope, const OnnxNode& node)
      : scope_(scope),
        condition_(reshape(node.input(0), {})),
        then_graph_(scope.library().graph(node.graph("then_branch"))),
        else_graph_(scope.library().graph(node.graph("else_branch"))) {
    if (condition_.dtype() != DType::kBool)
      fail(ErrorCode::kInvalidModel, "its condition is no boolean");
  }

  Items translate() const {
    if (const std::optional<double> decided = uniform_value(condition_)) return take(*decided != 0);
    if (const auto decided = decided_by_range(condition_, scope_.library().ranges))
      return take(*decided);
    const Branch then_branch = in_region(then_graph_);
    const Branch else_branch = in_region(else_graph_);
    if (then_branch.error && else_branch.error) throw Error(*then_branch.error);
    if (const auto& error = then_branch.error ? then_branch.error : else_branch.error) {
      return insist_on(!then_branch.error,
                       fmt::format("its other branch cannot run: {}", error->what()));
    }
    if (are_alike(then_branch.results, else_branch.results)) return join(then_branch, else_branch);
    if (!dims_in(condition_)) {
      fail(ErrorCode::kUnsupported,
           "its branches differ in rank, type or structure, and the data decides between them");
    }
    // As a rule this is PyTorch's squeeze, written by someone who expects a size of 1.
    const bool then_is_likelier = then_branch.total_rank() <= else_branch.total_rank();
    return insist_on(
        then_is_likelier != scope_.guesses().next(label_of(scope_.builder().sources())),
        "its branches differ in rank, so only one was compiled; fix the sizes with --shape");
  }

 private:
  Items take(bool holds) const {
    return scope_.inner().translate(holds ? then_graph_ : else_graph_, {});
  }

  Items insist_on(bool holds, const std::string& reason) const {
    scope_.builder().require(
        {Check::Relation::kEqual, sizes_in(condition_)[0], holds ? 1 : 0, reason});
    return take(holds);
  }

  Branch in_region(const LoadedGraph& graph) const {
    try {
      return Guesses::search([&](Guesses& guesses) {
        auto region = std::make_unique<Region>(scope_.builder());
        const auto capture = [&](Value outer) { return region->capture(outer); };
        Scope inner = scope_.inner(region->builder(), capture, guesses);
        relate_mask(graph, inner);
        Items results = inner.translate(graph, {});
        return Branch{std::move(region), std::move(results), {}};
      });
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kInvalidModel && error.code() != ErrorCode::kInvalidInput)
        throw;
      return {{}, {}, error};
    }
  }

  // A merged decoder's mask covers the new tokens, and in the first half the past too. With a
  // length of its own, it would hide the attention.
  void relate_mask(const LoadedGraph& half, Scope& inner) const {
    const Input* chooser = beneath_views(condition_).as<Input>();
    if (chooser == nullptr || has_room_in_past(half.proto)) return;
    const Graph& graph = scope_.builder().graph();
    const std::optional<DecoderInputs> decoder = find_decoder_inputs(graph);
    if (!decoder || !decoder->uses_cache || !decoder->mask || decoder->pasts.empty()) return;
    const std::vector<const Node*> nodes = graph.inputs();
    const auto input = [&](size_t index) -> const Input& { return *nodes[index]->as<Input>(); };
    const Input& mask = input(*decoder->mask);
    const Dim& tokens = input(decoder->tokens).shape[1];
    const Shape& past = input(decoder->pasts[0]).shape;
    if (chooser != &input(*decoder->uses_cache) || mask.shape[1] == tokens) return;
    const Dim length = &half == &then_graph_ ? past[token_axis(past)] + tokens : tokens;
    // The scope keeps a view of the name, so it takes the file's.
    for (const ValueInfoProto& info : scope_.library().main_graph().proto.inputs) {
      if (info.name != mask.name) continue;
      inner.define(info.name, reshape(inner.find(info.name).values[0], {mask.shape[0], length}));
    }
  }

  Items join(const Branch& then_branch, const Branch& else_branch) const {
    if (flatten(then_branch.results).empty()) return then_branch.results;
    std::vector<Value> operands = {condition_};
    If op;
    op.then_body = then_branch.region->finish(flatten(then_branch.results), operands);
    op.else_body = else_branch.region->finish(flatten(else_branch.results), operands);
    return with_values(then_branch.results, add_region(scope_.builder(), op, operands));
  }

  const Scope& scope_;
  Value condition_;
  const LoadedGraph& then_graph_;
  const LoadedGraph& else_graph_;
};

}  // namespace

Items translate_if(const Scope& scope, const OnnxNode& node, const Items& /*inputs*/) {
  return IfTranslation(scope, node).translate();
}

}  // namespace quench::onnx
