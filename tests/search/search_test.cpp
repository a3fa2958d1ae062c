// The parts of the search that involve no timing.
#include <gmock/gmock.h>

#include <cmath>
#include <numeric>
#include <random>

#include "quench/error.h"
#include "search/frontier.h"
#include "search/jackknife.h"
#include "search/recipe.h"

namespace quench {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr size_t kForms = 3;

std::vector<Forms> random_units(unsigned seed) {
  std::mt19937 random(seed);
  std::uniform_real_distribution<double> uniform;
  std::vector<Forms> units(1 + seed % 6, Forms(kForms));
  for (Forms& forms : units) {
    forms[0] = {1 + uniform(random), 0, uniform(random) / 4};
    forms[1] = {uniform(random) < 0.2 ? INFINITY : 2 * uniform(random), uniform(random)};
    forms[2] = {uniform(random), 2 * uniform(random), uniform(random) / 4, true};
  }
  return units;
}

double cost_of(const std::vector<Forms>& units, const Assignment& chosen, double price) {
  double cost = 0;
  for (size_t i = 0; i < units.size(); ++i) {
    cost += units[i][chosen[i]].seconds + price * units[i][chosen[i]].noise;
    if (i > 0 && (chosen[i] == 2) != (chosen[i - 1] == 2))
      cost += units[i][chosen[i]].border_seconds + units[i - 1][chosen[i - 1]].border_seconds;
  }
  return cost;
}

double least_of_all(const std::vector<Forms>& units, double price) {
  double least = INFINITY;
  for (int number = 0; number < std::pow(kForms, units.size()); ++number) {
    Assignment chosen;
    for (size_t rest = number; chosen.size() < units.size(); rest /= kForms)
      chosen.push_back(rest % kForms);
    least = std::min(least, cost_of(units, chosen, price));
  }
  return least;
}

TEST(Frontier, HasTheCheapestOfAllAssignmentsAtEveryPrice) {
  for (unsigned seed = 0; seed < 60; ++seed) {
    const std::vector<Forms> units = random_units(seed);
    const std::vector<Assignment> path = frontier(units);
    for (const double price : {0.0, 0.2, 0.7, 2.0, 10.0}) {
      const double least = least_of_all(units, price);
      EXPECT_NEAR(cost_of(units, cheapest(units, price), price), least, 1e-12) << seed;
      double on_path = INFINITY;
      for (const Assignment& chosen : path)
        on_path = std::min(on_path, cost_of(units, chosen, price));
      EXPECT_LE(on_path, least + 0.005 * cost_of(units, path[0], 0)) << seed;
    }
  }
}

TEST(Frontier, GetsFasterAndNoisierFromFloatOn) {
  for (unsigned seed = 0; seed < 60; ++seed) {
    const std::vector<Forms> units = random_units(seed);
    const std::vector<Assignment> path = frontier(units);
    EXPECT_EQ(path[0], Assignment(units.size()));
    for (size_t i = 1; i < path.size(); ++i) {
      EXPECT_LT(cost_of(units, path[i], 0), cost_of(units, path[i - 1], 0)) << seed;
      EXPECT_GT(predict(units, path[i]).noise, predict(units, path[i - 1]).noise) << seed;
    }
  }
}

TEST(Frontier, QuantizesASlowerLayerToSpareTwoBorders) {
  const Forms gains = {{3}, {1, 0, 0.5, true}};
  const Forms loses = {{1}, {1.5, 0, 0.5, true}};
  EXPECT_THAT(cheapest({{gains, loses, gains}}, 0), ElementsAre(1, 1, 1));
}

double mean_of(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

TEST(Jackknife, OfAMeanIsStudentsInterval) {
  // The standard error is 2.138 / sqrt(8), and the table has 2.365 for 7 degrees of freedom.
  const std::vector<double> values = {2, 4, 4, 4, 5, 5, 7, 9};
  const Estimate mean = jackknife(std::span(values), 64, mean_of);
  EXPECT_EQ(mean.value, 5);
  EXPECT_NEAR(mean.high, 5 + 2.365 * 0.7559, 0.005);
  EXPECT_NEAR(mean.low, 5 - 2.365 * 0.7559, 0.005);
}

TEST(Jackknife, InGroupsCoversTheTruth95TimesIn100) {
  std::mt19937 random(1);
  std::normal_distribution<double> normal;
  int covered = 0;
  for (int trial = 0; trial < 1000; ++trial) {
    std::vector<double> values(40);
    std::ranges::generate(values, [&] { return normal(random); });
    const Estimate mean = jackknife(std::span<const double>(values), 8, mean_of);
    covered += mean.low < 0 && mean.high > 0 ? 1 : 0;
  }
  EXPECT_NEAR(covered, 950, 25);
}

std::vector<std::string> schemes_by(std::string_view text) {
  std::vector<Layer> layers(3);
  layers[0].sources = {{"a*", "net.first"}};
  layers[1].sources = {{"a b#", "net.second"}};
  layers[2].sources = {{"c", "head"}};
  std::vector<std::string> names;
  for (const Scheme* scheme : schemes_for(parse_recipe(text), layers))
    names.emplace_back(scheme != nullptr ? scheme->name : "float");
  return names;
}

TEST(Recipe, TakesTheLastLineThatMatchesAndAnExactNameBeforeAPattern) {
  EXPECT_THAT(schemes_by("int8 *\nfloat head"), ElementsAre("int8", "int8", "float"));
  EXPECT_THAT(schemes_by("fp8 a*"), ElementsAre("fp8", "float", "float"));
  EXPECT_THAT(schemes_by("\xef\xbb\xbf# note\r\n\r\n\tint8-static\t\"a b#\" # why\rint8 net.f*"),
              ElementsAre("int8", "int8-static", "float"));
}

TEST(Recipe, NamesTheLineThatIsWrong) {
  const std::pair<const char*, const char*> cases[] = {
      {"\r\nint9 c", "line 2: there is no scheme \"int9\""},
      {"int8", "line 1: it has only one word"},
      {"int8 a b", "line 1: it has more than two words"},
      {"int8 \"c", "line 1: expected"},
      {"calibration-samples -1", "line 1: \"-1\" is no number"},
      {"int8 c\nint8 d", "line 2: \"d\" matches no product"}};
  for (const auto& entry : cases)
    EXPECT_THAT([&] { schemes_by(entry.first); }, ThrowsMessage<Error>(HasSubstr(entry.second)));
}

}  // namespace
}  // namespace quench
