#include "search/search.h"

#include <fmt/core.h>

#include <cmath>

#include "lower/target.h"
#include "quant/insert.h"
#include "search/sensitivity.h"

namespace quench {
namespace {

// A smaller gain may be noise, and is not worth any error.
constexpr double kLeastSpeedup = 1.05;
// Tuning moves neither model so far. Below it, both are tuned and timed again.
constexpr double kSafeSpeedup = 1.25;
// A form must save this share of a mean unit's time, unless it spares its neighbours a border.
constexpr double kLeastSaving = 0.02;
// Halving stops once the two ends are this near in predicted time.
constexpr double kNearEnough = 1.015;
// A model that the held-out samples turn down is followed by one with this share of its noise.
constexpr double kStepBack = 0.7;
// The trials for which measuring sensitivity leaves time.
constexpr double kTrialsToCome = 7;
constexpr size_t kCurvePoints = 6;
constexpr double kTimingSeconds = 0.2;

// For one dtype, what is rounded more coarsely.
int coarseness(const Layer& layer) { return static_cast<int>(layer.scaling); }

struct Mixture {
  Assignment assignment;
  bool with_tables = false;

  bool operator<(const Mixture& other) const {
    return std::tie(assignment, with_tables) < std::tie(other.assignment, other.with_tables);
  }
};

struct Outcome {
  // Into SearchReport::trials.
  size_t trial = 0;
  std::vector<Score> scores = {};
  std::optional<Estimate> held_out = {};
  bool is_confirmed = false;
};

class Search {
 public:
  Search(const SearchSetting& setting, SearchReport& report)
      : setting_(setting),
        menu_(setting.menu),
        report_(report),
        chosen_{Assignment(menu_.units.size())} {}

  SearchResult run() {
    try {
      choose();
      if (setting_.explores && !report_.ran_out_of_time) explore();
    } catch (const OutOfTime&) {
      report_.ran_out_of_time = true;
      if (is_all_float(chosen_) && report_.why_float.empty())
        report_.why_float = "the time limit came before a faster model was confirmed";
    }
    return finish();
  }

 private:
  static bool is_all_float(const Mixture& choice) {
    return std::ranges::all_of(choice.assignment, [](size_t form) { return form == 0; });
  }

  Stopping stopping(std::string_view stage, double models) const {
    return {kTimingSeconds * models / 2, [this, stage] { setting_.progress(stage, 0); }};
  }

  std::unique_ptr<Contender> build(const Mixture& choice, bool is_tuned = false) const {
    setting_.deadline.check();
    return setting_.build(
        insert_quantization(setting_.graph, menu_.mixture(choice.assignment, choice.with_tables)),
        is_tuned);
  }

  void choose() {
    units_ = time_forms(
        menu_, [&](const Assignment& assignment) { return build({assignment}); }, setting_.in_float,
        setting_.inputs, stopping("timing layers", static_cast<double>(menu_.schemes.size()) + 3));
    for (size_t unit = 0; unit < units_.size(); ++unit) drop_useless_forms(unit);
    const Mixture fastest = {cheapest(units_, 0), has_tables()};
    if (is_all_float(fastest)) return stay_float("no layer is faster in 8 bits here");
    const double best = trial_of(fastest).speedup;
    if (best < kLeastSpeedup)
      return stay_float(fmt::format("the fastest mixture runs only {:.2f}x as fast", best));

    const std::optional<Mixture> found = is_confirmed(fastest) ? fastest : walk_frontier();
    if (!found) return stay_float(why_none_was_found());
    double speedup = trial_of(*found).speedup;
    if (speedup >= kLeastSpeedup && speedup < kSafeSpeedup)
      speedup = speedup_over(*build(chosen_, true), *build(*found, true), "confirming");
    if (speedup < kLeastSpeedup) {
      return stay_float(fmt::format(
          "the fastest mixture that keeps the budget runs only {:.2f}x as fast", speedup));
    }
    chosen_ = *found;
    report_.speedup = speedup;
  }

  std::string why_none_was_found() const {
    if (report_.ran_out_of_time) return "the time limit came before a faster model was confirmed";
    if (report_.turned_down > 0) {
      return fmt::format(
          "the held-out samples turned down the {} that kept the budget on the others",
          report_.turned_down == 1 ? "one model" : fmt::format("{} models", report_.turned_down));
    }
    const auto is_finite = [](const Trial& trial) { return std::isfinite(trial.figure.value); };
    return std::ranges::any_of(report_.trials, is_finite)
               ? "no faster mixture keeps the budget"
               : "every mixture gives NaN or infinity, in an output or in the metric, where float "
                 "does not";
  }

  void stay_float(std::string reason) {
    report_.why_float = std::move(reason);
    if (setting_.is_float_exact) return;
    trial_of(chosen_);
    hold_out(chosen_);
  }

  bool has_tables() const {
    return std::ranges::any_of(menu_.schemes[0].layers, [](const Layer& layer) {
      return layer.kind == Layer::Kind::kTable && layer.is_to_be_quantized();
    });
  }

  // Each would cost a trial: those that save too little, and those that a finer form is as fast as.
  void drop_useless_forms(size_t unit) {
    Forms& forms = units_[unit];
    const auto layer_in = [&](size_t form) -> const Layer& {
      return menu_.schemes[form - 1].layers[menu_.units[unit][0]];
    };
    const double least = kLeastSaving * report_.float_ms / 1e3 / static_cast<double>(units_.size());
    for (size_t form = 1; form < forms.size(); ++form) {
      const Layer& layer = layer_in(form);
      bool is_useless = !layer.is_convolutional && forms[0].seconds - forms[form].seconds < least;
      for (size_t other = 1; other < forms.size(); ++other) {
        is_useless |= layer_in(other).dtype == layer.dtype &&
                      coarseness(layer_in(other)) < coarseness(layer) &&
                      forms[other].seconds < forms[form].seconds + least;
      }
      if (is_useless) forms[form].seconds = INFINITY;
    }
  }

  double speedup_over(Contender& slow, Contender& fast, std::string_view stage) const {
    const std::vector<double> seconds =
        time_models({{&slow.runner, &fast.runner}}, setting_.inputs, stopping(stage, 2));
    return seconds[1] > 0 ? seconds[0] / seconds[1] : 1;
  }

  double quantized_share(const Mixture& choice) const {
    double all = 0;
    for (const Layer& layer : menu_.base.layers)
      all += layer.kind == Layer::Kind::kProduct ? layer.macs_at(setting_.sizes) : 0;
    double quantized = 0;
    for (size_t unit = 0; unit < menu_.units.size(); ++unit) {
      for (const size_t layer : menu_.units[unit])
        quantized +=
            choice.assignment[unit] > 0 ? menu_.base.layers[layer].macs_at(setting_.sizes) : 0;
    }
    return quantized > 0 ? quantized / all : 0;
  }

  Trial trial_of(const Mixture& choice) {
    if (!outcomes_.contains(choice)) {
      setting_.progress("searching", 0);
      const Stopwatch stopwatch;
      const std::unique_ptr<Contender> model = build(choice);
      Outcome outcome = {report_.trials.size(),
                         setting_.judge.score(model->runner, setting_.searched)};
      const Estimate figure = setting_.judge.figure(outcome.scores);
      report_.trials.push_back({speedup_over(setting_.in_float, *model, "searching"), figure,
                                quantized_share(choice), setting_.judge.accepts(figure)});
      outcomes_.emplace(choice, std::move(outcome));
      trial_seconds_ = std::max(trial_seconds_, stopwatch.seconds());
    }
    return report_.trials[outcomes_.at(choice).trial];
  }

  void hold_out(const Mixture& choice) {
    Outcome& outcome = outcomes_.at(choice);
    setting_.progress("confirming", 0);
    const std::vector<Score> scores =
        setting_.judge.score(build(choice)->runner, setting_.held_out);
    outcome.is_confirmed = setting_.judge.confirms(outcome.scores, scores);
    outcome.held_out = setting_.judge.figure(scores);
  }

  bool is_confirmed(const Mixture& choice) {
    if (!trial_of(choice).meets_budget) return false;
    const Outcome& outcome = outcomes_.at(choice);
    if (outcome.held_out) return outcome.is_confirmed;
    hold_out(choice);
    if (outcome.is_confirmed) return true;
    report_.trials[outcome.trial].meets_budget = false;
    ++report_.turned_down;
    return false;
  }

  bool has_time_for(double trials) {
    const bool has_time = setting_.deadline.seconds_left() > trials * trial_seconds_;
    report_.ran_out_of_time |= !has_time;
    return has_time;
  }

  void find_frontier() {
    if (!path_.empty()) return;
    // A GPU would spend longer compiling each trial than the CPU does running it.
    const std::unique_ptr<Backend> host = local_backend();
    const auto goes_on = [&](double done) {
      setting_.progress("measuring layers", done);
      return has_time_for(kTrialsToCome);
    };
    measured_ = Sensitivity(setting_.graph, menu_, setting_.judge, *host, setting_.threads)
                    .measure(setting_.searched, total_macs(menu_.base.layers, setting_.sizes),
                             goes_on, units_);
    for (Assignment& assignment : frontier(units_)) path_.push_back({std::move(assignment)});
    if (has_tables()) path_.push_back({path_.back().assignment, true});
  }

  Prediction predicted(size_t place) const { return predict(units_, path_[place].assignment); }

  // The places that are tried depend only on the answers so far, so a looser budget cannot end at
  // an earlier one, even where the figures do not fall steadily.
  std::optional<Mixture> walk_frontier() {
    find_frontier();
    size_t kept = 0;
    size_t missed = path_.size() - 1;
    while (missed - kept > 1 && predicted(kept).seconds > predicted(missed).seconds * kNearEnough &&
           has_time_for(2)) {
      const size_t middle = (kept + missed) / 2;
      (trial_of(path_[middle]).meets_budget ? kept : missed) = middle;
    }
    while (kept > 0 && !is_confirmed(path_[kept])) {
      const double noise = predicted(kept).noise * kStepBack;
      for (--kept; kept > 0 && predicted(kept).noise > noise;) --kept;
    }
    if (kept == 0) return std::nullopt;
    // Tables gain no time, but make the file smaller.
    const Mixture smaller = {path_[kept].assignment, true};
    return has_tables() && has_time_for(3) && is_confirmed(smaller) ? smaller : path_[kept];
  }

  void explore() {
    if (report_.trials.size() >= kCurvePoints || report_.trials.empty()) return;
    find_frontier();
    for (size_t i = 1; i < kCurvePoints && has_time_for(2); ++i) {
      const Mixture& choice = path_[(path_.size() - 1) * i / kCurvePoints];
      if (!is_all_float(choice)) trial_of(choice);
    }
    // The choice was made in time.
    report_.ran_out_of_time = false;
  }

  SearchResult finish() {
    SearchResult result = {menu_.mixture(chosen_.assignment, chosen_.with_tables),
                           std::vector<UnitFindings>(menu_.units.size())};
    if (const auto outcome = outcomes_.find(chosen_); outcome != outcomes_.end()) {
      report_.trials[outcome->second.trial].is_chosen = true;
      report_.held_out = outcome->second.held_out;
    }
    std::ranges::stable_sort(report_.trials, {}, &Trial::speedup);
    std::vector<Layer>& layers = result.quantization.layers;
    for (size_t i = 0; is_all_float(chosen_) && i < layers.size(); ++i) {
      if (menu_.base.layers[i].is_to_be_quantized()) layers[i].float_reason = report_.why_float;
    }
    const Assignment fastest = cheapest(units_, 0);
    for (size_t unit = 0; unit < units_.size(); ++unit) {
      const Forms& forms = units_[unit];
      const size_t form = chosen_.assignment[unit] > 0 ? chosen_.assignment[unit] : fastest[unit];
      if (form == 0) {
        for (const size_t layer : menu_.units[unit])
          layers[layer].float_reason = "8 bits would gain it too little time here, or none";
        continue;
      }
      result.units[unit].saved_seconds = forms[0].seconds - forms[form].seconds;
      if (measured_.contains({unit, form}))
        result.units[unit].alone_snr_db = -10 * std::log10(forms[form].noise);
    }
    return result;
  }

  const SearchSetting& setting_;
  const Menu& menu_;
  SearchReport& report_;
  Mixture chosen_;
  std::vector<Forms> units_;
  std::set<std::pair<size_t, size_t>> measured_;
  // From float to the fastest.
  std::vector<Mixture> path_;
  std::map<Mixture, Outcome> outcomes_;
  // The longest so far.
  double trial_seconds_ = 0;
};

}  // namespace

SearchResult search(const SearchSetting& setting, SearchReport& report) {
  return Search(setting, report).run();
}

}  // namespace quench
