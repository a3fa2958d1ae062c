#include "reports.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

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

template <class T, class Describe>
nb::list each(const std::vector<T>& items, const Describe& describe) {
  nb::list list;
  for (const T& item : items) list.append(describe(item));
  return list;
}

nb::list with_reasons(const std::vector<SparedLayer>& layers) {
  return each(layers,
              [](const SparedLayer& layer) { return nb::make_tuple(layer.name, layer.reason); });
}

nb::tuple to_python(const Estimate& estimate) {
  return nb::make_tuple(estimate.value, estimate.low, estimate.high);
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
  return each(steps, [](const StepInfo& step) {
    Fields fields;
    fields("kernel", step.kernel)("ops", step.ops)("precision", step.precision)("device",
                                                                                step.device);
    fields("rows", step.rows)("columns", step.columns)("macs", step.macs);
    return fields("sources", step.sources)("modules", step.modules).dict;
  });
}

nb::dict to_python(const CompileReport& report) {
  Fields fields;
  fields("products", report.products)("quantized_products", report.quantized_products);
  fields("weighted_share", report.weighted_share);
  fields("float_layers", with_reasons(report.float_layers));
  fields("run_time_layers", with_reasons(report.run_time_layers));
  fields("calibration_samples", report.calibration_samples);
  return fields("warnings", report.warnings).dict;
}

nb::dict to_python(const Timing& timing) {
  Fields fields;
  fields("median_ms", timing.median_ms)("min_ms", timing.min_ms)("p90_ms", timing.p90_ms);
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
  if (const std::optional<Accuracy>& accuracy = evaluation.accuracy) {
    fields("accuracy", to_python(accuracy->model))("reference_accuracy",
                                                   to_python(accuracy->reference));
    fields("accuracy_change", to_python(accuracy->change));
  }
  return fields.dict;
}

}  // namespace quench::python
