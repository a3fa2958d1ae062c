// What was won and lost as a whole.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "report/chart.h"
#include "report/page.h"

namespace quench::report {
namespace {

std::string size_text(size_t bytes) {
  const auto size = static_cast<double>(bytes);
  return size >= 1e6 ? fmt::format("{:.1f} MB", size / 1e6) : fmt::format("{:.1f} kB", size / 1e3);
}

Html card(const char* title, const std::string& figure, const std::vector<std::string>& lines) {
  Html html = element("span class=dim", title) + element("b", figure);
  for (const std::string& line : lines) html += element("span", line);
  return element("div", html);
}

const SearchReport* search_of(const Account& account) {
  return account.compiled && account.compiled->search ? &*account.compiled->search : nullptr;
}

double worst_snr(const Evaluation& evaluation) {
  double least = INFINITY;
  for (const OutputAgreement& output : evaluation.outputs) least = std::min(least, output.snr_db);
  return least;
}

double speedup_of(const Comparison& comparison) {
  return comparison.ms > 0 ? comparison.float_ms / comparison.ms : 1;
}

Html accuracy_card(const Comparison& comparison) {
  const Evaluation& evaluation = comparison.evaluation;
  std::vector<std::string> lines;
  if (const std::optional<Accuracy>& accuracy = evaluation.accuracy) {
    lines.push_back(fmt::format("top-1 {:.1f}% → {:.1f}%", 100 * accuracy->reference.value,
                                100 * accuracy->model.value));
  }
  const OutputAgreement& first = evaluation.outputs[0];
  lines.push_back(first.top1_agreement
                      ? fmt::format("{:.1f}% the same top class", 100 * *first.top1_agreement)
                      : fmt::format("cosine {:.5f}", first.cosine));
  return card("Accuracy: SNR against float", snr_text(worst_snr(evaluation)), lines);
}

Html before_and_after(const Account& account, const Comparison& comparison) {
  const double shrink =
      static_cast<double>(comparison.float_bytes) / static_cast<double>(account.bytes);
  return element(
             "div class=cards",
             card("Speed", fmt::format("{:.2f}× float", speedup_of(comparison)),
                  {time_text(comparison.float_ms * 1e3) + " → " + time_text(comparison.ms * 1e3)}) +
                 card("Size", fmt::format("{:.0f}% of float", 100 / shrink),
                      {size_text(comparison.float_bytes) + " → " + size_text(account.bytes)}) +
                 accuracy_card(comparison)) +
         element("p class=dim", "Accuracy was measured on " + comparison.data + ".");
}

Html search_verdict(const SearchReport& search) {
  std::string text = "The budget was " + search.budget_text() + ". ";
  if (!search.why_float.empty()) text += "The model stays float: " + search.why_float + ". ";
  if (search.held_out) {
    text += fmt::format("On {} samples that the search had not seen, the result is {}.",
                        search.held_out_samples, search.figure_text(*search.held_out));
  }
  return element("p class=lead", text);
}

Axis figure_axis(const SearchReport& search) {
  if (search.measure == "snr") return {"SNR, dB"};
  if (search.measure == "agreement") return {"Share with the float model's top class"};
  return {search.measure == "drop" ? "Drop in accuracy, points" : "Drop in the metric"};
}

Series float_level() { return {"float", Mark::kLevel, kGrey, {{0, 1}}}; }

Html search_curve(const SearchReport& search) {
  Series line = {"", Mark::kLine, kGrey};
  Series kept = {"keeps the budget", Mark::kDots, 0};
  Series missed = {"misses it", Mark::kDots, 1};
  Series chosen = {"chosen", Mark::kDots, 2};
  std::vector<Row> rows;
  for (const Trial& trial : search.trials) {
    const std::string figure = search.figure_text(trial.figure);
    const std::string speed = fmt::format("{:.2f}×", trial.speedup);
    line.points.push_back({trial.figure.value, trial.speedup});
    (trial.is_chosen      ? chosen
     : trial.meets_budget ? kept
                          : missed)
        .points.push_back({trial.figure.value, trial.speedup, speed + " at " + figure,
                           trial.is_chosen ? 7.0 : 4.0, trial.is_chosen ? "chosen: " + speed : "",
                           std::pair(trial.figure.low, trial.figure.high)});
    rows.push_back({speed, figure, fmt::format("{:.1f}%", 100 * trial.quantized_share),
                    trial.is_chosen      ? "chosen"
                    : trial.meets_budget ? "keeps it"
                                         : "misses it"});
  }
  std::ranges::stable_sort(line.points, {}, &Point::x);
  const Series budget = {"budget", Mark::kUpright, 3, {{search.budget, 1}}};
  constexpr Column kColumns[] = {{"Speed", true},
                                 {"Figure, with its 95% interval", true},
                                 {"Multiply-adds in 8 bits", true},
                                 {"Budget"}};
  return element(
             "p class=dim",
             fmt::format("Each point is a whole model, untuned, on the search's {} samples. Bars "
                         "are 95% intervals.",
                         search.search_samples)) +
         chart(figure_axis(search), {"Speed over float"},
               {float_level(), budget, line, missed, kept, chosen}) +
         folded("The models that were tried", table(kColumns, rows));
}

}  // namespace

Html verdict(const Account& account) {
  Html html;
  if (const SearchReport* search = search_of(account)) html += search_verdict(*search);
  std::vector<std::string> warnings;
  if (account.compiled) warnings = account.compiled->warnings;
  if (const std::optional<Comparison>& comparison = account.comparison) {
    html += before_and_after(account, *comparison);
    std::ranges::copy(comparison->evaluation.warnings, std::back_inserter(warnings));
    if (speedup_of(*comparison) < 1) warnings.emplace_back("this model is slower than float here");
  } else {
    html +=
        element("div class=cards",
                card("Time of a call", time_text(account.profile.run_ms * 1e3), {}) +
                    card("Size", size_text(account.bytes), {})) +
        element("p class=dim", account.scheme == "float"
                                   ? "The model is not quantized, so there is no before and after."
                                   : "To compare it with the float model, add --against.");
  }
  for (const std::string& warning : warnings)
    html += element("p class=warning", "Warning: " + warning);
  return html;
}

Html curve(const Account& account) {
  const SearchReport* search = search_of(account);
  if (search != nullptr) return search->trials.empty() ? Html() : search_curve(*search);
  if (!account.comparison) return {};
  const double speedup = speedup_of(*account.comparison);
  const Point own = {worst_snr(account.comparison->evaluation), speedup, "", 7,
                     fmt::format("{}: {:.2f}×", account.scheme, speedup)};
  if (!std::isfinite(own.x)) return {};
  return element("p class=dim", "--quant auto measures the models between this one and float.") +
         chart({"SNR, dB"}, {"Speed over float"},
               {float_level(), {"chosen", Mark::kDots, 2, {own}}}, 180);
}

}  // namespace quench::report
