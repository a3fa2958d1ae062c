#include "ir/graph.h"

#include <fnmatch.h>

#include <algorithm>

#include "base/module_name.h"
#include "base/text.h"

namespace quench {

std::string to_string(const Type& type) {
  return std::string(name_of(type.dtype)) + to_string(type.shape);
}

bool Source::matches(const std::string& pattern) const {
  const auto fits = [&](const std::string& name) {
    return name == pattern || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
  };
  const std::string owner = module.empty() ? module_in_name_of(node) : module;
  return fits(node) || (!owner.empty() && fits(owner));
}

void merge_sources(std::vector<Source>& into, std::span<const Source> more) {
  for (const Source& source : more) {
    if (std::find(into.begin(), into.end(), source) == into.end()) into.push_back(source);
  }
}

std::string label_of(std::span<const Source> sources) {
  if (sources.empty()) return "(unnamed)";
  const Source& first = sources.front();
  return quote(first.node) + (first.module.empty() ? "" : " in " + quote(first.module));
}

bool Check::holds(const Bindings& bindings) const {
  const int64_t left = a.evaluate(bindings);
  const int64_t right = b.evaluate(bindings);
  if (relation == Relation::kAtMost) return left <= right;
  return left == right || (relation == Relation::kEqualOrOne && left == 1);
}

std::vector<const Node*> Graph::inputs() const {
  std::vector<const Node*> found;
  for (const Node& node : nodes) {
    if (node.as<Input>() != nullptr) found.push_back(&node);
  }
  return found;
}

std::vector<int> Graph::use_counts() const {
  std::vector<int> counts(values.size());
  for (const Node& node : nodes) {
    for (const ValueId input : node.inputs) ++counts[input];
  }
  for (const GraphOutput& output : outputs) ++counts[output.value];
  return counts;
}

ValueId Graph::beneath_views(ValueId value) const {
  while (is_view(producer(value).op)) value = producer(value).inputs[0];
  return value;
}

}  // namespace quench
