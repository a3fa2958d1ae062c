#include "search/mixture.h"

#include <numeric>

#include "base/fail.h"

namespace quench {
namespace {

void take_encodings(std::span<const Quantization* const> from, Quantization& mixed) {
  for (size_t site = 0; site < mixed.sites.size(); ++site) {
    const std::vector<size_t> layers = mixed.static_layers(mixed.sites[site]);
    if (layers.empty()) continue;
    const Quantization& first = *from[layers[0]];
    for (const size_t other : layers) {
      if (from[other] == &first) continue;
      fail(ErrorCode::kInvalidArgument,
           "{} and {} read one tensor, which cannot have static scales in both int8 and FP8",
           label_of(mixed.layers[layers[0]].sources), label_of(mixed.layers[other].sources));
    }
    if (const auto encoding = first.encodings.find(site); encoding != first.encodings.end())
      mixed.encodings.insert(*encoding);
  }
}

}  // namespace

Quantization mix(Quantization base, std::span<const Quantization* const> from,
                 const std::string& reason) {
  base.rounded.resize(base.layers.size());
  for (size_t i = 0; i < from.size(); ++i) {
    if (from[i] != nullptr) {
      base.layers[i] = from[i]->layers[i];
      base.rounded[i] = from[i]->rounded[i];
      if (base.layers[i].kind == Layer::Kind::kTable)
        base.tables.insert(from[i]->tables.begin(), from[i]->tables.end());
    } else if (base.layers[i].is_to_be_quantized()) {
      base.layers[i].float_reason = reason;
    }
  }
  take_encodings(from, base);
  return base;
}

const std::string& name_of(const Layer& layer) {
  static const std::string kNone;
  return layer.sources.empty() ? kNone : layer.sources[0].node;
}

std::vector<Unit> find_units(const Quantization& base) {
  std::vector<size_t> parents(base.layers.size());
  std::iota(parents.begin(), parents.end(), 0);
  const auto root = [&](size_t layer) {
    while (parents[layer] != layer) layer = parents[layer] = parents[parents[layer]];
    return layer;
  };
  const auto join = [&](size_t a, size_t b) {
    const size_t first = root(a);
    const size_t second = root(b);
    parents[std::max(first, second)] = std::min(first, second);
  };
  for (const Site& site : base.sites) {
    for (const size_t layer : site.layers) join(site.layers[0], layer);
  }
  std::map<std::string, size_t> named;
  for (size_t i = 0; i < parents.size(); ++i)
    join(named.try_emplace(name_of(base.layers[i]), i).first->second, i);
  std::map<size_t, Unit> by_root;
  for (size_t i = 0; i < parents.size(); ++i) {
    if (base.layers[i].is_product_to_quantize()) by_root[root(i)].push_back(i);
  }
  std::vector<Unit> units;
  for (const auto& [first, unit] : by_root) units.push_back(unit);
  return units;
}

bool Menu::offers(size_t unit, size_t form) const {
  return form == 0 || std::ranges::all_of(units[unit], [&](size_t layer) {
           return schemes[form - 1].layers[layer].is_to_be_quantized();
         });
}

bool Menu::is_static(size_t unit, size_t form) const {
  return form > 0 && offers(unit, form) &&
         schemes[form - 1].layers[units[unit][0]].scaling == Scaling::kStatic;
}

Quantization Menu::mixture(const Assignment& assignment, bool with_tables) const {
  std::vector<const Quantization*> from(base.layers.size());
  for (size_t unit = 0; unit < units.size(); ++unit) {
    if (assignment[unit] == 0) continue;
    for (const size_t layer : units[unit]) from[layer] = &schemes[assignment[unit] - 1];
  }
  for (size_t i = 0; i < from.size(); ++i) {
    const Layer& layer = schemes[0].layers[i];
    if (layer.kind == Layer::Kind::kTable && (with_tables || !layer.is_to_be_quantized()))
      from[i] = schemes.data();
  }
  return mix(base, from, "the budget has no room for its error");
}

}  // namespace quench
