#include "quench/explain.h"

#include <algorithm>

#include "api/model_state.h"
#include "base/fail.h"
#include "base/module_name.h"
#include "base/text.h"
#include "ir/symbols.h"
#include "lower/lower.h"

namespace quench {
namespace {

constexpr size_t kMostSuggestions = 5;

void collect_sources(const Graph& graph, std::set<std::string>& seen,
                     std::vector<Source>& sources) {
  for (const Node& node : graph.nodes) {
    for (const Source& source : node.sources) {
      if (seen.insert(source.node).second) sources.push_back(source);
    }
    for (const Graph* body : bodies_of(node.op)) collect_sources(*body, seen, sources);
  }
}

std::vector<Source> sources_named(const Graph& graph, const std::string& name) {
  std::set<std::string> seen;
  std::vector<Source> all;
  collect_sources(graph, seen, all);
  const auto module_of = [](const Source& source) {
    return source.module.empty() ? module_in_name_of(source.node) : source.module;
  };
  const auto those = [&](const auto& fits) {
    std::vector<Source> some;
    std::ranges::copy_if(all, std::back_inserter(some), fits);
    return some;
  };
  std::vector<Source> found = those([&](const Source& source) { return source.node == name; });
  if (found.empty()) {
    found = those([&](const Source& source) {
      return source.matches(name) || module_of(source).starts_with(name + ".");
    });
  }
  if (found.empty()) {
    found = those([&](const Source& source) {
      return source.node.find(name) != std::string::npos ||
             module_of(source).find(name) != std::string::npos;
    });
  }
  if (!found.empty()) return found;
  all.resize(std::min(all.size(), kMostSuggestions));
  fail(ErrorCode::kInvalidArgument,
       "no node or module is named {}; if the source has one, it was folded into a constant or "
       "rewritten away\nnames here are like {}; `quench inspect --json` lists them",
       quote(name), join(all, ", ", [](const Source& source) { return label_of({&source, 1}); }));
}

bool names(std::span<const Source> sources, const Source& wanted) {
  return std::ranges::count(sources, wanted.node, &Source::node) > 0;
}

class Explainer {
 public:
  explicit Explainer(const Model& model)
      : file_(model.state().file), steps_(all_steps(model.state().plan)) {
    const std::unique_ptr<Backend> backend = backend_of(model);
    lower(graph_to_run(file_, *backend), *backend,
          [&](std::string_view /*pass*/, const Graph& /*graph*/, const RewriteLog& log) {
            std::ranges::copy_if(log, std::back_inserter(refusals_),
                                 [](const Verdict& verdict) { return !verdict.reason.empty(); });
          });
  }

  Explanation explain(const Source& source) const {
    Explanation result = {source.node, source.module, {}, {}};
    const auto add = [&](const std::string& reason) {
      if (std::ranges::count(result.reasons, reason) == 0) result.reasons.push_back(reason);
    };
    for (size_t i = 0; i < steps_.size(); ++i) {
      if (names(steps_[i]->sources, source)) result.steps.push_back(i);
    }
    if (result.steps.empty())
      add("no step of its own: views, Concats, sizes, constants, branches and loops need none");
    bool is_layer = false;
    for (const Remark& remark : file_.remarks) {
      if (!names(remark.sources, source)) continue;
      add(remark.topic + ": " + remark.text);
      is_layer |= remark.topic == kLeftFloat || remark.topic == kQuantized;
    }
    if (!is_layer && !result.steps.empty()) add(quantization_of(result));
    for (const Verdict& refusal : refusals_) {
      const bool is_later = names(refusal.sources, source);
      const bool is_earlier = names(refusal.earlier, source);
      if (!is_later && !is_earlier) continue;
      add(refusal.rule != "fuse" ? fmt::format("{} declined: {}", refusal.rule, refusal.reason)
          : is_later && is_earlier
              ? "in several steps: " + refusal.reason
              : fmt::format("not fused with {}, which it {}: {}",
                            label_of(is_later ? refusal.earlier : refusal.sources),
                            is_later ? "reads" : "feeds", refusal.reason));
    }
    return result;
  }

 private:
  bool was_quantizing_tried() const {
    return std::ranges::count(file_.remarks, kLeftFloat, &Remark::topic) > 0 ||
           std::ranges::any_of(steps_, [](const Step* step) {
             return size_of(precision_of(step->definition->program)) == 1 &&
                    count_macs(step->definition->program) != 0;
           });
  }

  // Of a node that the quantizer left no remark on.
  std::string quantization_of(const Explanation& so_far) const {
    for (const size_t index : so_far.steps) {
      const Program& program = steps_[index]->definition->program;
      const bool is_8_bit = size_of(precision_of(program)) == 1;
      if (count_macs(program) != 0 && (is_8_bit || was_quantizing_tried()))
        return "it is part of a step whose product is in " + precision_name(program);
    }
    if (!was_quantizing_tried()) return "not quantized: the model was compiled without --quant";
    return "not quantized: only products, convolutions and tables with constant weights are";
  }

  const ModelFile& file_;
  std::vector<const Step*> steps_;
  RewriteLog refusals_;
};

}  // namespace

std::vector<Explanation> explain(const Model& model, const std::string& name) {
  const std::vector<Source> sources = sources_named(model.state().file.graph, name);
  const Explainer explainer(model);
  std::vector<Explanation> explanations;
  for (const Source& source : sources) explanations.push_back(explainer.explain(source));
  return explanations;
}

}  // namespace quench
