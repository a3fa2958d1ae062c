// Where a model's time goes.
#pragma once

#include "quench/model.h"

namespace quench {

// Figures are means for one run of the model.
struct StepProfile {
  // At its latest sizes.
  StepInfo step;
  // Its main work and its precision, as in "product int8".
  std::string kind;
  // More than 1 in a loop, and less in a branch.
  double calls = 0;
  double microseconds = 0;
  // Of all steps' time.
  double share = 0;
  double macs = 0;
  // The least that it must read and write.
  double bytes = 0;
  // Its rates over the ceilings. Steps whose operands are in a cache can pass that of memory.
  std::optional<double> share_of_arithmetic = {};
  std::optional<double> share_of_bandwidth = {};

  double gmacs_per_second() const { return microseconds > 0 ? macs / microseconds / 1e3 : 0; }
  double gigabytes_per_second() const { return microseconds > 0 ? bytes / microseconds / 1e3 : 0; }
};

struct StepGroup {
  std::string name;
  // For a module, how many listed ones it lies in.
  int depth = 0;
  // Into Profile::steps. For a module, those that lie in none of its parts.
  std::vector<size_t> steps = {};
  // For a module, with its parts.
  double microseconds = 0;
  double share = 0;
  double macs = 0;
};

// Measured on the model's device, with as many threads.
struct Ceilings {
  // For each arithmetic that the model multiplies in: "int8", "f32", and on a GPU also others.
  std::map<std::string, double> gmacs_per_second;
  double gigabytes_per_second = 0;
};

struct Profile {
  std::string machine;
  int threads = 0;
  int64_t runs = 0;
  // The steps' sum.
  double steps_ms = 0;
  // A whole call's. From profile() it is that of benchmark(), in runs that record nothing.
  double run_ms = 0;
  Ceilings ceilings;
  // As Model::steps() lists them.
  std::vector<StepProfile> steps;
  // The slowest first.
  std::vector<StepGroup> kinds;
  // A tree: each is followed by its parts. Where the exporter noted no modules, they are read from
  // the nodes' names.
  std::vector<StepGroup> modules;
};

// Collects the runs of sessions on any threads; see Session::record_in(). Copies share their runs.
class Trace {
 public:
  Trace();

  size_t runs() const;
  // For each model, in order of its first run.
  std::vector<Profile> profiles() const;
  // In Chrome's trace format, which Perfetto opens. `path` is replaced only once the file is whole.
  void write(const std::filesystem::path& path) const;

  struct State;
  State& state() const { return *state_; }

 private:
  std::shared_ptr<State> state_;
};

struct ProfileOptions {
  // By default, as many as take about two seconds, and at least five.
  std::optional<int64_t> runs;
  int threads = 0;
  // Gets a few typical runs.
  std::optional<Trace> trace = {};
};

// After warming up. The fastest and the slowest quarter of the runs are left out.
Profile profile(const Model& model, const Record& inputs, const ProfileOptions& options = {});

// Tables by step, by module and by kind.
std::string to_string(const Profile& profile);

}  // namespace quench
