// Which values can do without the rows of padded tokens.
//
// A reader tolerates missing rows if it can say which it needs: attention those that its masks let
// it see, a slice those that it takes, a product with a mask those where that is not zero. Such
// needs are computed in each run, ahead of the first product, so nothing rests on how an exporter
// spells its mask.
#pragma once

#include "passes/tokens/token_axes.h"

namespace quench {

struct PaddingNeeds {
  PaddingNeeds(const Graph& graph, ValueId mask);

  TokenAxesMap axes;
  // For each value, whether it is computed for the needed tokens alone.
  std::vector<bool> is_packed;
  // The tolerant readers of packed values, and which of their operands tell what they need.
  struct Reader {
    const Node* node = nullptr;
    TokenAxes axes;
    std::vector<ValueId> telling;
  };
  std::vector<Reader> readers;
};

}  // namespace quench
