#include "reports.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "quench/text.h"

namespace quench::python {
namespace {

struct Fields {
  nb::dict dict;

  template <class T>
  Fields& operator()(const char* name, const T& value) {
    dict[name] = value;
    return *this;
  }
};

template <class Items, class Describe>
nb::list each(const Items& items, const Describe& describe) {
  nb::list list;
  for (const auto& item : items) list.append(describe(item));
  return list;
}

nb::list with_reasons(const std::vector<SparedLayer>& layers) {
  return each(layers,
              [](const SparedLayer& layer) { return nb::make_tuple(layer.name, layer.reason); });
}

nb::tuple to_python(const Estimate& estimate) {
  return nb::make_tuple(estimate.value, estimate.low, estimate.high);
}

nb::dict to_python(const StepInfo& step) {
  Fields fields;
  fields("kernel", step.kernel)("ops", step.ops)("precision", step.precision);
  fields("device", step.device)("rows", step.rows)("columns", step.columns)("macs", step.macs);
  return fields("sources", step.sources)("modules", step.modules).dict;
}

nb::list to_python(const std::vector<StepGroup>& groups) {
  return each(groups, [](const StepGroup& group) {
    Fields fields;
    fields("name", group.name)("depth", group.depth)("steps", group.steps);
    return fields("microseconds", group.microseconds)("share", group.share).dict;
  });
}

nb::dict to_python(const SearchReport& search) {
  Fields fields;
  fields("measure", search.measure)("budget", search.budget)("why_float", search.why_float);
  fields("held_out", search.held_out ? nb::object(to_python(*search.held_out)) : nb::none());
  fields("search_samples", search.search_samples)("held_out_samples", search.held_out_samples);
  fields("speedup", search.speedup)("float_ms", search.float_ms)("seconds", search.seconds);
  fields("turned_down", search.turned_down)("ran_out_of_time", search.ran_out_of_time);
  fields("trials", each(search.trials, [](const Trial& trial) {
           Fields own;
           own("speedup", trial.speedup)("figure", to_python(trial.figure));
           own("quantized_share", trial.quantized_share);
           return own("meets_budget", trial.meets_budget)("chosen", trial.is_chosen).dict;
         }));
  return fields.dict;
}

}  // namespace

nb::list to_python(const std::vector<TensorInfo>& tensors) {
  return each(tensors, [](const TensorInfo& tensor) {
    return Fields()("name", tensor.name)("dtype", name_of(tensor.dtype))(
               "shape", nb::tuple(nb::cast(tensor.shape)))
        .dict;
  });
}

nb::list to_python(const std::vector<StepInfo>& steps) {
  return each(steps, [](const StepInfo& step) { return to_python(step); });
}

nb::list to_python(const std::vector<Explanation>& explanations) {
  return each(explanations, [](const Explanation& node) {
    Fields fields;
    fields("node", node.node)("module", node.module);
    return fields("steps", node.steps)("reasons", node.reasons).dict;
  });
}

nb::list to_python(std::span<const Record> records) {
  return each(records, [](const Record& record) {
    nb::dict arrays;
    for (const auto& [name, tensor] : record) arrays[name.c_str()] = to_numpy(tensor.clone());
    return arrays;
  });
}

nb::dict to_python(const Profile& profile) {
  Fields fields;
  fields("machine", profile.machine)("threads", profile.threads)("runs", profile.runs);
  fields("steps_ms", profile.steps_ms)("run_ms", profile.run_ms)("text", to_string(profile));
  fields("ceiling_gmacs_per_second", profile.ceilings.gmacs_per_second);
  fields("ceiling_gigabytes_per_second", profile.ceilings.gigabytes_per_second);
  fields("steps", each(profile.steps, [](const StepProfile& step) {
           Fields own;
           own("step", to_python(step.step))("kind", step.kind)("calls", step.calls);
           own("microseconds", step.microseconds)("share", step.share);
           own("gmacs_per_second", step.gmacs_per_second());
           own("gigabytes_per_second", step.gigabytes_per_second());
           own("share_of_arithmetic", step.share_of_arithmetic);
           return own("share_of_bandwidth", step.share_of_bandwidth).dict;
         }));
  return fields("kinds", to_python(profile.kinds))("modules", to_python(profile.modules)).dict;
}

nb::dict to_python(const CompileReport& report) {
  Fields fields;
  fields("products", report.products)("quantized_products", report.quantized_products);
  fields("weighted_share", report.weighted_share);
  fields("float_layers", with_reasons(report.float_layers));
  fields("run_time_layers", with_reasons(report.run_time_layers));
  fields("wide_layers", with_reasons(report.wide_layers));
  fields("calibration_samples", report.calibration_samples);
  nb::dict schemes;
  for (const LayerInfo& layer : report.layers)
    schemes[printable(layer.name).c_str()] = layer.scheme;
  fields("schemes", schemes);
  fields("search", report.search ? nb::object(to_python(*report.search)) : nb::none());
  return fields("warnings", report.warnings).dict;
}

nb::dict to_python(const Timing& timing) {
  Fields fields;
  fields("median_ms", timing.median_ms)("min_ms", timing.min_ms)("p90_ms", timing.p90_ms);
  fields("sessions", timing.sessions)("runs_per_second", timing.runs_per_second);
  return fields("runs", timing.runs)("threads", timing.threads)("host_median_ms",
                                                                timing.host_median_ms)
      .dict;
}

nb::dict to_python(const Evaluation& evaluation) {
  Fields fields;
  fields("samples", evaluation.samples)("warnings", evaluation.warnings);
  fields("outputs", each(evaluation.outputs, [](const OutputAgreement& output) {
           return Fields()("name", output.name)("snr_db", output.snr_db)("cosine", output.cosine)(
                      "top1_agreement", output.top1_agreement)
               .dict;
         }));
  fields("layers", each(evaluation.layers, [](const LayerAgreement& layer) {
           Fields own;
           own("sources", layer.sources)("modules", layer.modules);
           return own("alone_snr_db", layer.alone_snr_db)("accumulated_snr_db",
                                                          layer.accumulated_snr_db)
               .dict;
         }));
  if (const std::optional<Perplexity>& text = evaluation.perplexity) {
    Fields own;
    own("model", text->model)("reference", text->reference)("kl_divergence", text->kl_divergence);
    fields("perplexity", own("top1_agreement", text->top1_agreement)("tokens", text->tokens).dict);
  }
  if (const std::optional<Accuracy>& accuracy = evaluation.accuracy) {
    fields("accuracy", to_python(accuracy->model))("reference_accuracy",
                                                   to_python(accuracy->reference));
    fields("accuracy_change", to_python(accuracy->change));
  }
  return fields.dict;
}

}  // namespace quench::python
