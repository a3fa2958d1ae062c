// Runs the parts of a batch side by side, each on a team of the session's threads. So threads wait
// for one another only within a team, and with as many parts as threads, not at all.
#pragma once

#include "plan/execution.h"
#include "plan/parts.h"

namespace quench {

class PartRunner {
 public:
  // All must outlive this. `execution` runs the parts that get all the threads, and with a hook,
  // every part.
  PartRunner(const Plan& plan, const Choices& choices, Workspace& workspace, Execution& execution);

  // As Execution::run(), with the workspace at the whole batch's sizes, where it leaves it.
  void run(const Parts& parts, std::span<const std::byte* const> inputs,
           std::span<std::byte* const> places);
  const std::byte* output(size_t index) const { return outputs_[index].first; }

 private:
  // Where the first part's share of a tensor lies, and each share's bytes: 0 if all read the same.
  template <class Byte>
  struct Shares {
    Byte* first = nullptr;
    size_t bytes = 0;
  };

  struct Lane {
    Workspace& workspace;
    Execution& execution;
    std::vector<const std::byte*> inputs = {};
    std::vector<std::byte*> places = {};
  };

  struct Team {
    Team(const Plan& plan, const Choices& choices, int threads)
        : workspace(threads, nullptr, Staffing::kLent), execution(plan, choices, workspace) {}

    Workspace workspace;
    Execution execution;
    Lane lane = {workspace, execution};
  };

  void find_shares(const Parts& parts, std::span<const std::byte* const> inputs,
                   std::span<std::byte* const> places);
  void run_part(Lane& lane, const Parts& parts, int64_t part) const;
  // Those from `first` to `end`, which are at least as many as the teams.
  void run_in_teams(std::span<const std::unique_ptr<Team>> teams, const Parts& parts, int64_t first,
                    int64_t end);
  std::span<const std::unique_ptr<Team>> teams_of(int threads, int64_t count);

  const Plan& plan_;
  const Choices& choices_;
  Lane whole_;
  std::vector<const Node*> input_nodes_;
  std::vector<Storage*> results_;
  std::vector<Shares<const std::byte>> inputs_;
  std::vector<Shares<std::byte>> outputs_;
  // By their number of threads.
  std::map<int, std::vector<std::unique_ptr<Team>>> teams_;
  // Of the current round.
  std::atomic<bool> has_failed_ = false;
};

}  // namespace quench
