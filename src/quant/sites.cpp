#include "quant/sites.h"

#include <algorithm>

namespace quench {
namespace {

bool keeps_channels(const Graph& graph, const Node& node) {
  if (!is_view(node.op)) return false;
  const Shape& before = graph.type(node.inputs[0]).shape;
  const int64_t last = std::ssize(before) - 1;
  if (last < 0 || before.back() != graph.type(node.output).shape.back()) return false;
  if (const auto* transposition = node.as<Transpose>())
    return transposition->permutation.back() == last;
  if (const auto* part = node.as<Slice>()) return part->axis != last;
  if (const auto* window = node.as<Window>()) return window->axis != last;
  return true;
}

// A strided 1x1 convolution reads a view, and shares what lies beneath with other layers.
ValueId site_of(const Graph& graph, const Layer& layer) {
  ValueId value = graph.producer(layer.result).inputs[0];
  while (layer.is_convolutional && keeps_channels(graph, graph.producer(value)))
    value = graph.producer(value).inputs[0];
  return value;
}

bool is_pool(const Node& node, ScalarOp op) {
  return node.as<Pool>() != nullptr && node.as<Pool>()->op == op;
}

bool is_sum(const Node& node) {
  return node.as<Map>() != nullptr && node.as<Map>()->op == ScalarOp::kAdd;
}

// The values that reach an output, a norm or a branch with no layer between. They stay float.
std::vector<bool> exposed_values(const Graph& graph) {
  std::vector<bool> exposed(graph.values.size());
  for (const GraphOutput& output : graph.outputs) exposed[output.value] = true;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (is_any<MatMul, Conv>(node->op)) continue;
    const bool exposes = is_barrier(node->op) ||
                         is_any<LayerNorm, Softmax, Attention, Host>(node->op) ||
                         exposed[node->output];
    for (const ValueId input : node->inputs) exposed[input] = exposed[input] || exposes;
  }
  return exposed;
}

class SiteFinder {
 public:
  SiteFinder(const Graph& graph, std::span<const Layer> layers)
      : graph_(graph),
        layers_(layers),
        uses_(graph.use_counts()),
        exposed_(exposed_values(graph)) {}

  std::vector<Site> find() {
    for (size_t i = 0; i < layers_.size(); ++i) {
      if (layers_[i].kind == Layer::Kind::kProduct && layers_[i].is_eligible) add_operand(i);
    }
    for (const Node& node : graph_.nodes) {
      if (is_barrier(node.op) || exposed_[node.output]) continue;
      add_stored(node);
      if (!is_sum(node) && !is_any<Pool, Resample, Concat>(node.op)) continue;
      for (const ValueId input : node.inputs) {
        const auto site = sites_.find(input);
        if (site != sites_.end() && site->second.is_convolutional)
          site->second.carriers.insert(node.output);
      }
    }
    std::vector<Site> list;
    for (const auto& [value, site] : sites_) list.push_back(site);
    return list;
  }

 private:
  void add_operand(size_t index) {
    const ValueId value = site_of(graph_, layers_[index]);
    Site& site = sites_.try_emplace(value, Site{value}).first->second;
    site.layers.push_back(index);
    site.is_convolutional |= layers_[index].is_convolutional;
    const Node& node = graph_.producer(value);
    site.is_rounded_before_pool = is_pool(node, ScalarOp::kMax) && uses_[node.inputs[0]] == 1;
  }

  // The convolutional layer that computes `value` for one reader alone.
  const Layer* source_of(ValueId value) const {
    const Layer* layer = layer_behind(graph_, layers_, value);
    const bool fits = layer != nullptr && layer->is_eligible && layer->is_convolutional &&
                      uses_[value] == 1 && graph_.type(value).shape.back().is_constant();
    return fits ? layer : nullptr;
  }

  // What `node` reads from memory, and no layer does.
  void add_stored(const Node& node) {
    std::optional<ValueId> stored;
    if (is_sum(node)) {
      // The sum is an epilogue of the later layer.
      const Layer* first = source_of(node.inputs[0]);
      const Layer* second = source_of(node.inputs[1]);
      if (first != nullptr && second != nullptr && first != second)
        stored = node.inputs[first < second ? 0 : 1];
    } else if (is_any<Pool, Resample>(node.op) && source_of(node.inputs[0]) != nullptr) {
      const auto site = sites_.find(node.output);
      if (site == sites_.end() || !site->second.is_rounded_before_pool) stored = node.inputs[0];
    }
    if (!stored) return;
    sites_[*stored] = {.value = *stored,
                       .source = static_cast<size_t>(source_of(*stored) - layers_.data()),
                       .is_convolutional = true};
  }

  const Graph& graph_;
  std::span<const Layer> layers_;
  std::vector<int> uses_;
  std::vector<bool> exposed_;
  std::map<ValueId, Site> sites_;
};

}  // namespace

std::vector<Site> find_sites(const Graph& graph, std::span<const Layer> layers) {
  return SiteFinder(graph, layers).find();
}

const Layer* layer_behind(const Graph& graph, std::span<const Layer> layers, ValueId value) {
  // Activations such as x * sigmoid(x) branch and join again.
  std::set<ValueId> pending = {value};
  while (is_elementwise(graph.producer(*pending.rbegin()).op)) {
    const Node& node = graph.producer(pending.extract(std::prev(pending.end())).value());
    for (const ValueId input : node.inputs) {
      if (!is_source(graph.producer(graph.beneath_views(input)).op)) pending.insert(input);
    }
    if (pending.empty()) return nullptr;
  }
  const auto layer = std::ranges::lower_bound(layers, *pending.begin(), {}, &Layer::result);
  const bool is_found = pending.size() == 1 && layer != layers.end() &&
                        layer->result == *pending.begin() && layer->kind == Layer::Kind::kProduct;
  return is_found ? &*layer : nullptr;
}

}  // namespace quench
