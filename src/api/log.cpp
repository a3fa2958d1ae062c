#include "api/log.h"

#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/text.h"
#include "quench/files.h"

namespace quench {
namespace {

using Json = nlohmann::ordered_json;

Json optional_json(const std::optional<double>& value) { return value ? Json(*value) : Json(); }

Json verdict_json(std::string_view pass, const Verdict& verdict) {
  Json fields = {{"pass", pass}, {"rule", verdict.rule}};
  if (!verdict.sources.empty())
    fields.update({{"node", verdict.sources[0].node}, {"module", verdict.sources[0].module}});
  if (!verdict.earlier.empty()) fields["after"] = verdict.earlier[0].node;
  if (!verdict.reason.empty()) fields["reason"] = verdict.reason;
  return fields;
}

Json tuning_json(const TuningTable& table) {
  Json fields = {{"ops", table.step.ops},
                 {"rows", table.step.rows},
                 {"columns", table.step.columns},
                 {"steps", table.count},
                 {"sources", table.step.sources}};
  for (const CandidateTime& candidate : table.candidates) {
    fields["microseconds"][candidate.name] = optional_json(candidate.microseconds);
    if (candidate.chosen) fields["chosen"] = candidate.name;
  }
  return fields;
}

}  // namespace

Log::Log(std::initializer_list<std::filesystem::path> paths) {
  for (const std::filesystem::path& path : paths) {
    if (path.empty()) continue;
    check_writable(path);
    files_.emplace_back(path, path);
  }
}

void Log::write(std::string_view event, const Json& fields) {
  if (files_.empty()) return;
  Json line = {{"time", total_.seconds()}, {"event", event}};
  line.update(fields);
  for (auto& [path, file] : files_) {
    file << line.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n" << std::flush;
    if (!file && event != "error") fail(ErrorCode::kIo, "cannot write {}", quote(path.string()));
  }
}

void Log::stage(std::string_view name) {
  if (name == stage_) return;
  if (!stage_.empty()) write("stage", {{"name", stage_}, {"seconds", in_stage_.seconds()}});
  stage_ = name;
  in_stage_ = in_pass_ = Stopwatch();
}

void Log::pass(std::string_view name, const Graph& graph, const RewriteLog& verdicts) {
  if (files_.empty()) return;
  const double seconds = in_pass_.seconds();
  for (const Verdict& verdict : verdicts)
    write(verdict.reason.empty() ? "rewrite" : "refusal", verdict_json(name, verdict));
  write("pass", {{"name", name}, {"seconds", seconds}, {"nodes", graph.nodes.size()}});
  in_pass_ = Stopwatch();
}

void Log::finish(const CompileReport& report) {
  stage({});
  for (const LayerInfo& layer : report.layers) {
    write("layer", {{"node", layer.name},
                    {"module", layer.module},
                    {"scheme", layer.scheme},
                    {"reason", layer.reason},
                    {"alone_snr_db", optional_json(layer.alone_snr_db)},
                    {"saved_microseconds", optional_json(layer.saved_microseconds)}});
  }
  for (const Trial& trial : report.search ? report.search->trials : std::vector<Trial>()) {
    write("trial", {{"speedup", trial.speedup},
                    {"figure", trial.figure.value},
                    {"quantized_share", trial.quantized_share},
                    {"meets_budget", trial.meets_budget},
                    {"chosen", trial.is_chosen}});
  }
  for (const TuningTable& table : report.tuning) write("tuning", tuning_json(table));
  for (const std::string& warning : report.warnings) write("warning", {{"text", warning}});
  write("done", Json::object());
}

void Log::failure(std::string_view message) {
  write("error", {{"stage", stage_}, {"text", message}});
}

}  // namespace quench
