// Recorded runs in Chrome's trace format.
#include <fmt/core.h>
#include <unistd.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "api/trace_state.h"
#include "base/file.h"
#include "quench/sources.h"
#include "report/groups.h"

namespace quench {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kBufferBytes = 1 << 20;

std::string type_text(const Type& type, const Bindings& sizes) {
  return std::string(name_of(type.dtype)) + to_string(evaluate(type.shape, sizes));
}

Json arguments_of(const StepInfo& info, const Step& step, const Bindings& sizes) {
  const Graph& body = *step.definition->body;
  Json arguments = {{"kernel", info.kernel},    {"ops", info.ops},   {"inputs", Json::array()},
                    {"outputs", Json::array()}, {"macs", info.macs}, {"sources", info.sources}};
  for (const Node* input : body.inputs())
    arguments["inputs"].push_back(type_text(body.type(input->output), sizes));
  for (const GraphOutput& output : body.outputs)
    arguments["outputs"].push_back(type_text(body.type(output.value), sizes));
  return arguments;
}

class TraceWriter {
 public:
  TraceWriter(const std::filesystem::path& path, double origin) : file_(path), origin_(origin) {
    add({{"ph", "M"}, {"name", "process_name"}, {"args", {{"name", "quench"}}}});
  }

  void add_run(const TracedRun& run) {
    const size_t caller = callers_.try_emplace(run.caller, callers_.size()).first->second;
    const size_t session = sessions_.try_emplace(run.runner, sessions_.size()).first->second;
    const size_t own_lane = lane(fmt::format("caller {}", caller));
    Json shapes = Json::object();
    for (const TensorInfo& input : run.model.inputs()) {
      const Extents& shape = run.input_shapes[shapes.size()];
      shapes[input.name] = to_string(shape);
    }
    add_slice(own_lane, "run", "run", run.recording.time, shapes);

    const bool is_on_device = run.model.device() != "cpu";
    const size_t step_lane =
        is_on_device ? lane(fmt::format("session {}, {} stream", session, run.model.device()))
                     : own_lane;
    auto help = run.recording.helps.begin();
    for (size_t i = 0; i < run.recording.events.size(); ++i) {
      const StepEvent& event = run.recording.events[i];
      const StepInfo& info = descriptions_.of(run, event);
      const std::string kind = kind_of(event.step->definition->program);
      const std::string name = kind + " " + report::title_of(info);
      const Json arguments = arguments_of(info, *event.step, run.recording.sizes[event.sizes]);
      add_slice(step_lane, name, kind, event.time, arguments);
      for (; help != run.recording.helps.end() && help->event == i; ++help) {
        add_slice(lane(fmt::format("session {}, worker {}", session, help->thread)), name, kind,
                  help->time, arguments);
      }
    }
  }

  void finish() {
    file_.write(buffer_ + "\n]}\n");
    file_.commit();
  }

 private:
  void add(Json event) {
    event["pid"] = getpid();
    buffer_ += std::exchange(separator_, ",\n") +
               event.dump(-1, ' ', false, Json::error_handler_t::replace);
    if (buffer_.size() < kBufferBytes) return;
    file_.write(buffer_);
    buffer_.clear();
  }

  size_t lane(const std::string& name) {
    const auto [entry, is_new] = lanes_.try_emplace(name, lanes_.size() + 1);
    if (is_new)
      add({{"ph", "M"},
           {"name", "thread_name"},
           {"tid", entry->second},
           {"args", {{"name", name}}}});
    return entry->second;
  }

  // Whole nanoseconds, so that rounding makes no two slices overlap.
  void add_slice(size_t lane, const std::string& name, const std::string& category,
                 const Interval& time, const Json& arguments) {
    const double start = std::round((time.start - origin_) * 1e9);
    const double end = std::round((time.end - origin_) * 1e9);
    add({{"ph", "X"},
         {"name", name},
         {"cat", category},
         {"tid", lane},
         {"ts", start / 1e3},
         {"dur", (end - start) / 1e3},
         {"args", arguments}});
  }

  AtomicFile file_;
  double origin_;
  std::string buffer_;
  const char* separator_ = "{\"displayTimeUnit\":\"ms\",\"traceEvents\":[\n";
  std::map<std::string, size_t> lanes_;
  std::map<std::thread::id, size_t> callers_;
  std::map<const void*, size_t> sessions_;
  StepDescriptions descriptions_;
};

}  // namespace

void Trace::write(const std::filesystem::path& path) const {
  const std::scoped_lock lock(state_->mutex);
  double origin = INFINITY;
  std::set<const Model::State*> models;
  for (const TracedRun& run : state_->runs) {
    origin = std::min(origin, run.recording.time.start);
    models.insert(&run.model.state());
  }
  for (const Model::State* model : models) refuse_to_replace(model->sources, path);
  TraceWriter writer(path, origin);
  for (const TracedRun& run : state_->runs) writer.add_run(run);
  writer.finish();
}

}  // namespace quench
