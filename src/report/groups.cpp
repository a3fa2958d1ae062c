#include "report/groups.h"

#include <algorithm>

#include "base/module_name.h"

namespace quench::report {
namespace {

constexpr size_t kDeepest = 16;

std::string module_of(const StepInfo& step) {
  if (!step.modules.empty()) return step.modules[0];
  return step.sources.empty() ? "" : module_in_name_of(step.sources[0]);
}

void count_in(StepGroup& group, const StepProfile& step) {
  group.microseconds += step.microseconds;
  group.share += step.share;
  group.macs += step.macs;
}

class ModuleTree {
 public:
  void add(size_t index, const StepProfile& step) {
    std::string module = module_of(step.step);
    if (module.empty()) module = "(no module)";
    size_t node = 0;
    for (size_t end = 0, depth = 1; end != std::string::npos; ++depth) {
      end = depth < kDeepest ? module.find('.', end + 1) : std::string::npos;
      const auto [entry, is_new] = by_name_.try_emplace(module.substr(0, end), nodes_.size());
      if (is_new) {
        nodes_[node].parts.push_back(nodes_.size());
        nodes_.push_back({{entry->first}});
      }
      node = entry->second;
      count_in(nodes_[node].group, step);
    }
    nodes_[node].group.steps.push_back(index);
  }

  // A module that is nothing but one part is left out.
  void list(size_t index, int depth, std::vector<StepGroup>& groups) const {
    const Node& node = nodes_[index];
    if (index > 0 && (!node.group.steps.empty() || node.parts.size() > 1)) {
      groups.push_back(node.group);
      groups.back().depth = depth++;
    }
    for (const size_t part : node.parts) list(part, depth, groups);
  }

 private:
  struct Node {
    StepGroup group;
    std::vector<size_t> parts = {};
  };

  std::vector<Node> nodes_ = {{}};
  std::map<std::string, size_t> by_name_;
};

}  // namespace

void add_groups(Profile& profile) {
  double total = 0;
  for (const StepProfile& step : profile.steps) total += step.microseconds;
  profile.steps_ms = total / 1e3;
  std::map<std::string, StepGroup> kinds;
  ModuleTree modules;
  for (size_t i = 0; i < profile.steps.size(); ++i) {
    StepProfile& step = profile.steps[i];
    step.share = total > 0 ? step.microseconds / total : 0;
    StepGroup& kind = kinds.try_emplace(step.kind, StepGroup{step.kind}).first->second;
    kind.steps.push_back(i);
    count_in(kind, step);
    modules.add(i, step);
  }
  for (const auto& [name, kind] : kinds) profile.kinds.push_back(kind);
  std::ranges::stable_sort(profile.kinds, std::greater(), &StepGroup::microseconds);
  modules.list(0, 0, profile.modules);
}

std::string title_of(const StepInfo& step) {
  return !step.modules.empty() ? step.modules[0] : step.sources.empty() ? "" : step.sources[0];
}

}  // namespace quench::report
