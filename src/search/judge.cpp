#include "search/judge.h"

#include <algorithm>
#include <cmath>

#include "base/arrays.h"
#include "base/text.h"
#include "data/samples.h"
#include "quant/errors/accuracy.h"
#include "search/jackknife.h"

namespace quench {
namespace {

// A user's metric may be slow.
constexpr size_t kMetricGroups = 8;
constexpr size_t kSnrGroups = 64;
// How far the held-out interval may reach below the budget. Having fewer samples it is wider than
// the search's, and with no slack would turn down half of all models.
constexpr double kSlackDb = 1;

bool has_classes(const Tensor& output) {
  return is_float(output.dtype()) && output.rank() >= 2 && output.shape().back() >= 2;
}

// The top class of each of these rows; integers are classes already.
std::vector<int64_t> predictions(const Tensor& output, std::span<const int64_t> rows) {
  if (!is_float(output.dtype())) return to_integers(output);
  std::vector<int64_t> classes;
  if (rows.empty()) return classes;
  const int64_t width = output.shape().back();
  const auto all = top_classes(output.reshaped({output.size() / width, width}));
  for (const int64_t row : rows) classes.push_back(all ? (*all)[row] : -1);
  return classes;
}

// The interval is that of the noise. Taken in dB, one bad sample among the scores would lower the
// figure and then its bound again, by far more than it could be wrong.
Estimate snr_with_interval(std::span<const Score> scores) {
  const double snr_db = snr_of(scores);
  if (!std::isfinite(snr_db)) return {snr_db, snr_db, snr_db};
  const Estimate noise = jackknife(scores, kSnrGroups, [](std::span<const Score> some) {
    return std::pow(10, -snr_of(some) / 10);
  });
  const double reach = 10 * std::log10(noise.high / noise.value);
  return {snr_db, snr_db - reach, snr_db + reach};
}

Record cloned(Record record) {
  for (NamedTensor& array : record) array.tensor = array.tensor.clone();
  return record;
}

}  // namespace

Measure measure_of(const Budget& budget) {
  if (budget.max_drop) return budget.metric ? Measure::kMetricDrop : Measure::kDrop;
  return budget.min_agreement ? Measure::kAgreement : Measure::kSnr;
}

double limit_of(const Budget& budget) {
  return budget.max_drop.value_or(
      budget.min_agreement.value_or(budget.min_snr.value_or(Budget::kDefaultSnr)));
}

bool has_no_close_call(std::span<const Sample> samples) {
  // In logits: the top class is seven times as likely as the next.
  constexpr double kClearLead = 2;
  return std::ranges::all_of(samples, [](const Sample& sample) {
    if (sample.reference.empty() || !top_classes(sample.reference[0].tensor)) return false;
    std::vector<double> scores = to_doubles(sample.reference[0].tensor);
    if (!std::ranges::all_of(scores, [](double x) { return std::isfinite(x); })) return false;
    std::partial_sort(scores.begin(), scores.begin() + 2, scores.end(), std::greater());
    return scores[0] - scores[1] > kClearLead;
  });
}

double snr_of(std::span<const Score> scores) {
  double least = INFINITY;
  for (size_t output = 0; !scores.empty() && output < scores[0].energies.size(); ++output) {
    ErrorEnergy all;
    for (const Score& score : scores) all.merge(score.energies[output]);
    least = std::min(least, all.snr_db());
  }
  return least;
}

Judge::Judge(const Graph& graph, const Budget& budget, WatchOptions options)
    : graph_(graph), budget_(budget), measure_(measure_of(budget)), options_(std::move(options)) {}

void Judge::for_each_result(Runner& model, std::span<const Sample> samples,
                            const std::function<void(size_t, const Record&)>& visit) const {
  std::vector<Record> inputs;
  for (const Sample& sample : samples) inputs.push_back(sample.inputs);
  data::Batches batches(data::dataset_of_samples(graph_, std::move(inputs)), graph_);
  size_t next = 0;
  while (const std::optional<data::Batch> batch = batches.next()) {
    const std::span<const Tensor> results = model.run(batch->inputs);
    for (int64_t i = 0; i < batch->samples && next < samples.size(); ++i) {
      Record outputs;
      for (const Tensor& result : results) {
        const bool is_cut = result.rank() > 0 && result.shape()[0] == batch->rows;
        outputs.push_back(
            {graph_.outputs[outputs.size()].name, is_cut ? result.rows(i, 1) : result});
      }
      visit(next++, outputs);
    }
    if (options_.progress) options_.progress(batch->done);
  }
}

void Judge::add_references(Runner& exact, std::span<Sample> samples) const {
  for_each_result(exact, samples,
                  [&](size_t i, const Record& outputs) { samples[i].reference = cloned(outputs); });
  std::vector<Score> scores;
  for (const Sample& sample : samples) scores.push_back(score_of(sample, sample.reference));
  const auto is_blank = [](const Score& score) {
    return std::ranges::all_of(score.energies, &ErrorEnergy::empty);
  };
  if (measure_ == Measure::kMetricDrop) metric_drop(scores);
  if (std::ranges::all_of(scores, is_blank)) {
    fail(ErrorCode::kInvalidInput,
         "there is nothing to compare: the float model's outputs are empty, masked, NaN or "
         "infinite");
  }
}

std::vector<int64_t> Judge::rows_of(const Sample& sample, const Tensor& output) const {
  data::Batch alone;
  for (const NamedTensor& input : sample.inputs) alone.inputs.push_back(input.tensor);
  return real_rows(output, alone, mask_in(alone, graph_, options_.mask));
}

size_t Judge::class_output(const Record& reference) const {
  const auto fitness = [](const NamedTensor& output) {
    if (has_classes(output.tensor)) return output.tensor.rank() == 2 ? 3 : 1;
    return is_float(output.tensor.dtype()) ? 0 : 2;
  };
  const auto best = std::ranges::max_element(reference, {}, fitness);
  if (best == reference.end() || fitness(*best) == 0) {
    fail(ErrorCode::kInvalidArgument,
         "this budget needs an output with classes along its last axis, and the model has "
         "none\nuse --min-snr");
  }
  return best - reference.begin();
}

Score Judge::score_of(const Sample& sample, const Record& outputs) const {
  Score score = {&sample, std::vector<ErrorEnergy>(outputs.size())};
  const bool has_floats = std::ranges::any_of(
      outputs, [](const NamedTensor& output) { return is_float(output.tensor.dtype()); });
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& wanted = sample.reference[i].tensor;
    if (has_floats && !is_float(wanted.dtype())) continue;
    // A result of another size, as when a detector finds other boxes, is all error.
    const bool fits = outputs[i].tensor.shape() == wanted.shape();
    score.energies[i].add(fits ? outputs[i].tensor : Tensor(wanted.dtype(), wanted.shape()), wanted,
                          rows_of(sample, wanted));
  }
  if (measure_ == Measure::kMetricDrop) score.outputs = cloned(outputs);
  if (measure_ != Measure::kAgreement && measure_ != Measure::kDrop) return score;

  const size_t index = class_output(sample.reference);
  const Tensor& scores = sample.reference[index].tensor;
  const std::vector<int64_t> rows = rows_of(sample, scores);
  const std::vector<int64_t> wanted = predictions(scores, rows);
  const std::vector<int64_t> got = outputs[index].tensor.shape() == scores.shape()
                                       ? predictions(outputs[index].tensor, rows)
                                       : Extents(wanted.size(), -1);
  double misses = 0;
  for (size_t i = 0; i < wanted.size(); ++i) misses += got[i] != wanted[i] ? 1 : 0;
  score.agreement = 1 - misses / std::max(static_cast<double>(wanted.size()), 1.0);
  if (measure_ != Measure::kDrop) return score;

  const int64_t label = budget_.labels.value()[sample.number];
  if (wanted.size() != 1) {
    fail(ErrorCode::kInvalidArgument,
         "labels need an output of shape [samples, classes], but {} has {} predictions for a "
         "sample\nuse --min-agreement",
         quote(outputs[index].name), wanted.size());
  }
  if (has_classes(scores) && (label < 0 || label >= scores.shape().back())) {
    fail(ErrorCode::kInvalidInput, "there is a label {}, but the model has {} classes", label,
         scores.shape().back());
  }
  score.gain = (got[0] == label ? 1 : 0) - (wanted[0] == label ? 1 : 0);
  return score;
}

std::vector<Score> Judge::score(Runner& model, std::span<const Sample> samples) const {
  std::vector<Score> scores;
  for_each_result(model, samples, [&](size_t i, const Record& outputs) {
    scores.push_back(score_of(samples[i], outputs));
  });
  return scores;
}

double Judge::metric_drop(std::span<const Score> scores) const {
  std::vector<Record> outputs;
  std::vector<Record> reference;
  std::vector<int64_t> numbers;
  for (const Score& score : scores) {
    outputs.push_back(score.outputs);
    reference.push_back(score.sample->reference);
    numbers.push_back(score.sample->number);
  }
  const double before = budget_.metric(reference, reference, numbers);
  if (!std::isfinite(before))
    fail(ErrorCode::kInvalidArgument, "the metric is {} for the float model itself", before);
  const double after = budget_.metric(outputs, reference, numbers);
  return std::isnan(after) ? INFINITY : before - after;
}

Estimate Judge::figure(std::span<const Score> scores) const {
  if (measure_ == Measure::kSnr) return snr_with_interval(scores);
  if (measure_ == Measure::kMetricDrop) {
    return jackknife(scores, kMetricGroups,
                     [&](std::span<const Score> some) { return metric_drop(some); });
  }
  const auto count = static_cast<double>(scores.size());
  if (measure_ == Measure::kAgreement) {
    double agreed = 0;
    for (const Score& score : scores) agreed += score.agreement;
    return share_of(agreed, count);
  }
  const Estimate drop =
      change_of(static_cast<double>(std::ranges::count(scores, -1, &Score::gain)),
                static_cast<double>(std::ranges::count(scores, 1, &Score::gain)), count);
  return {100 * drop.value, 100 * drop.low, 100 * drop.high};
}

bool Judge::allows(double figure) const {
  // One sample in a hundred is one point, however that rounds.
  constexpr double kRounding = 1e-9;
  return budget_.max_drop ? figure <= limit_of(budget_) + kRounding
                          : figure >= limit_of(budget_) - kRounding;
}

bool Judge::accepts(const Estimate& figure) const {
  return allows(measure_ == Measure::kSnr ? figure.low : figure.value);
}

bool Judge::confirms(std::span<const Score> searched, std::span<const Score> held_out) const {
  const Estimate own = figure(held_out);
  if (measure_ == Measure::kSnr) return allows(own.value) && allows(own.low + kSlackDb);
  std::vector<Score> all(searched.begin(), searched.end());
  all.insert(all.end(), held_out.begin(), held_out.end());
  return (allows(own.low) || allows(own.high)) && allows(figure(all).value);
}

}  // namespace quench
