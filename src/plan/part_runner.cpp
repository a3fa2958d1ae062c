#include "plan/part_runner.h"

#include <algorithm>

#include "base/checked.h"
#include "base/dtype.h"
#include "base/fail.h"

namespace quench {
namespace {

// If fewer of the threads would be busy, larger teams and one more round are faster.
constexpr double kLeastBusy = 0.7;

int team_size(int threads, int64_t parts) {
  if (parts >= threads) return 1;
  const auto size = static_cast<int>(threads / parts);
  return static_cast<double>(size * parts) >= kLeastBusy * threads ? size : size + 1;
}

size_t bytes_of(const Type& type, const Bindings& sizes) {
  auto bytes = static_cast<int64_t>(size_of(type.dtype));
  for (const Dim& size : type.shape) bytes = checked_multiply(bytes, size.evaluate(sizes));
  return bytes;
}

}  // namespace

PartRunner::PartRunner(const Plan& plan, const Choices& choices, Workspace& workspace,
                       Execution& execution)
    : plan_(plan),
      choices_(choices),
      whole_{workspace, execution},
      input_nodes_(plan.graph.inputs()) {
  while (results_.size() < plan.graph.outputs.size()) results_.push_back(&workspace.new_storage());
}

void PartRunner::run(const Parts& parts, std::span<const std::byte* const> inputs,
                     std::span<std::byte* const> places) {
  find_shares(parts, inputs, places);
  Workspace& workspace = whole_.workspace;
  const int threads = workspace.pool.threads();
  for (int64_t done = 0; done < parts.count;) {
    const int64_t left = parts.count - done;
    const int size = team_size(threads, left);
    const int64_t teams = workspace.hook ? 1 : std::min<int64_t>(threads / size, left);
    const int64_t end = parts.count - left % teams;
    if (teams > 1) {
      run_in_teams(teams_of(size, teams), parts, done, end);
    } else {
      for (int64_t part = done; part < end; ++part) run_part(whole_, parts, part);
    }
    done = end;
  }
  workspace.sizes[parts.batch] = parts.sizes.at(parts.batch) * parts.count;
}

void PartRunner::find_shares(const Parts& parts, std::span<const std::byte* const> inputs,
                             std::span<std::byte* const> places) {
  const Graph& graph = plan_.graph;
  inputs_.clear();
  for (const Node* node : input_nodes_) {
    const Type& type = graph.type(node->output);
    const size_t bytes = bytes_of(type, parts.sizes);
    const bool is_shared = bytes == bytes_of(type, whole_.workspace.sizes);
    inputs_.push_back({inputs[inputs_.size()], is_shared ? 0 : bytes});
  }
  outputs_.clear();
  for (size_t i = 0; i < results_.size(); ++i) {
    const size_t bytes = bytes_of(graph.type(graph.outputs[i].value), parts.sizes);
    const bool has_place = i < places.size() && places[i] != nullptr;
    outputs_.push_back(
        {has_place ? places[i] : results_[i]->reserve(checked_multiply(bytes, parts.count)),
         bytes});
  }
}

void PartRunner::run_part(Lane& lane, const Parts& parts, int64_t part) const {
  for (const auto& [symbol, size] : parts.sizes) lane.workspace.sizes[symbol] = size;
  lane.inputs.clear();
  for (const auto& [first, bytes] : inputs_) lane.inputs.push_back(first + part * bytes);
  lane.places.clear();
  for (const auto& [first, bytes] : outputs_) {
    const bool can_place = lane.execution.can_place(lane.places.size());
    lane.places.push_back(can_place ? first + part * bytes : nullptr);
  }
  lane.execution.run(lane.inputs, lane.places);
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const auto& [first, bytes] = outputs_[i];
    if (lane.places[i] == nullptr)
      std::copy_n(lane.execution.output(i), bytes, first + part * bytes);
  }
}

std::span<const std::unique_ptr<PartRunner::Team>> PartRunner::teams_of(int threads,
                                                                        int64_t count) {
  std::vector<std::unique_ptr<Team>>& teams = teams_[threads];
  while (std::ssize(teams) < count) {
    auto team = std::make_unique<Team>(plan_, choices_, threads);
    team->workspace.marker = whole_.workspace.marker;
    teams.push_back(std::move(team));
  }
  return std::span(teams).first(count);
}

void PartRunner::run_in_teams(std::span<const std::unique_ptr<Team>> teams, const Parts& parts,
                              int64_t first, int64_t end) {
  const int64_t count = std::ssize(teams);
  std::atomic<int64_t> next = first + count;
  std::exception_ptr failure;
  has_failed_ = false;
  const auto lead = [&](Team& team, int64_t part, bool is_caller) {
    // Only the caller's thread may poll the session's watchdog.
    const auto check = [this, is_caller] {
      if (has_failed_) fail(ErrorCode::kCancelled, "another part has failed");
      if (is_caller) whole_.workspace.watchdog.check();
    };
    try {
      team.workspace.watchdog.poll_with(check);
      team.workspace.watchdog.start();
      for (; part < end; part = next++) {
        check();
        run_part(team.lane, parts, part);
      }
    } catch (...) {
      if (!has_failed_.exchange(true)) failure = std::current_exception();
    }
    team.workspace.pool.dismiss();
  };

  for (const std::unique_ptr<Team>& team : teams) team->workspace.pool.reopen();
  // Roles go by arrival, leaders first, so that no part waits for a thread that is put aside. The
  // first is kept for the caller.
  const int64_t roles = count * teams[0]->workspace.pool.threads();
  std::atomic<int64_t> arrivals = 0;
  bool has_caller_led = false;
  whole_.workspace.pool.parallel_for(roles, [&](int64_t /*index*/, int thread) {
    const bool is_first = thread == 0 && !std::exchange(has_caller_led, true);
    const int64_t role = is_first ? 0 : ++arrivals % roles;
    Team& team = *teams[role % count];
    if (role < count) return lead(team, first + role, thread == 0);
    team.workspace.pool.serve(static_cast<int>(role / count));
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace quench
