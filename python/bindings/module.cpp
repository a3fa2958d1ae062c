// quench._core, which _core.pyi describes. Users meet it only through the package.
#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <thread>

#include "arrays.h"
#include "quench/quench.h"
#include "reports.h"
#include "shared_model.h"

namespace quench::python {
namespace {

namespace fs = std::filesystem;

// Python handles signals only where it runs, so long work looks for Ctrl-C as it reports progress.
Progress interruptible(nb::handle progress) {
  return [progress, caller = std::this_thread::get_id()](std::string_view stage, double done) {
    if (std::this_thread::get_id() != caller) return;
    const nb::gil_scoped_acquire locked;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    if (!progress.is_none()) progress(std::string(stage), done);
  };
}

template <class Work>
auto without_gil(const Work& work) {
  const Polling polling([] {
    const nb::gil_scoped_acquire locked;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  });
  const nb::gil_scoped_release unlocked;
  return work();
}

// A path, or a serialized model with its external data.
OnnxSource source_of(nb::handle source) {
  if (!nb::isinstance<nb::tuple>(source)) return nb::cast<fs::path>(source);
  OnnxInMemory onnx = {borrow(source[0], "the", "model").tensor};
  for (const NamedTensor& data : record_of(nb::cast<nb::dict>(source[1])))
    onnx.external_data[data.name] = data.tensor;
  return onnx;
}

// It borrows the function, so that it can be copied without the GIL.
Metric metric_of(nb::handle function) {
  return [function](std::span<const Record> outputs, std::span<const Record> reference,
                    std::span<const int64_t> samples) {
    const nb::gil_scoped_acquire locked;
    return nb::cast<double>(function(to_python(outputs), to_python(reference),
                                     std::vector(samples.begin(), samples.end())));
  };
}

CompileOptions options_of(const nb::dict& given) {
  CompileOptions options;
  const auto take = [&]<class T>(const char* name, T& option) {
    if (given.contains(name) && !nb::try_cast(given[name], option)) {
      throw nb::type_error(
          (std::string(name) + " cannot be " + nb::repr(given[name]).c_str()).c_str());
    }
  };
  take("quant", options.quant);
  take("calib", options.calib);
  take("mask", options.mask);
  take("ragged", options.ragged);
  take("group", options.group);
  take("stats", options.stats);
  take("save_stats", options.save_stats);
  take("ranges", options.ranges);
  take("effort", options.effort);
  take("precision", options.precision);
  take("target", options.target);
  take("device", options.device);
  take("shape", options.shapes);
  take("tune", options.tune);
  take("keep_float", options.keep_float);
  take("dump", options.dump);
  take("log", options.log);
  take("report", options.report);
  take("recipe", options.recipe);
  take("save_recipe", options.save_recipe);
  take("min_snr", options.budget.min_snr);
  take("min_agreement", options.budget.min_agreement);
  take("max_drop", options.budget.max_drop);
  take("labels", options.budget.labels);
  take("time_limit", options.time_limit);
  if (given.contains("metric")) options.budget.metric = metric_of(given["metric"]);
  take("threads", options.threads);
  std::map<std::string, std::pair<int64_t, int64_t>> dims;
  take("dim", dims);
  for (const auto& [name, range] : dims) options.dims[name] = {range.first, range.second};
  take("example_shapes", options.example_shapes);
  return options;
}

nb::object shared(Model model, int threads) {
  return nb::cast(new SharedModel(std::move(model), threads),
                  nb::rv_policy::take_ownership);  // NOLINT(cppcoreguidelines-owning-memory)
}

nb::tuple compile_model(nb::handle source, const nb::dict& given, nb::handle progress) {
  const OnnxSource onnx = source_of(source);
  CompileOptions options = options_of(given);
  options.progress = interruptible(progress);
  const Compilation compilation = without_gil([&] { return compile(onnx, options); });
  return nb::make_tuple(shared(compilation.model, options.threads), to_python(compilation.report));
}

nb::dict evaluate_model(const SharedModel& model, const SharedModel& reference, const Dataset& data,
                        std::optional<std::vector<int64_t>> labels, std::string mask, bool layers,
                        nb::handle progress) {
  const EvaluationOptions options = {.labels = std::move(labels),
                                     .mask = std::move(mask),
                                     .layers = layers,
                                     .threads = model.threads(),
                                     .progress = interruptible(progress)};
  return to_python(
      without_gil([&] { return evaluate(model.model(), reference.model(), data, options); }));
}

Record given_or_generated(const SharedModel& model, const std::optional<nb::dict>& inputs) {
  return inputs ? record_of(*inputs) : model.model().sample_inputs();
}

void define_model(nb::module_& module) {
  nb::class_<SharedModel>(module, "Model")
      .def_static("load",
                  [](const fs::path& path, const std::string& device, int threads) {
                    return shared(without_gil([&] { return Model::load(path, device); }), threads);
                  })
      .def("save",
           [](const SharedModel& self, const fs::path& path) {
             return without_gil([&] { return self.model().save(path); });
           })
      .def("export",
           [](const SharedModel& self, const fs::path& path, bool matmul_nbits) {
             without_gil(
                 [&] { return export_onnx(self.model(), path, {.matmul_nbits = matmul_nbits}); });
           })
      .def_prop_ro("inputs",
                   [](const SharedModel& self) { return to_python(self.model().inputs()); })
      .def_prop_ro("outputs",
                   [](const SharedModel& self) { return to_python(self.model().outputs()); })
      .def_prop_ro("target", [](const SharedModel& self) { return self.model().target(); })
      .def_prop_ro("quant", [](const SharedModel& self) { return self.model().quant(); })
      .def_prop_ro("ragged", [](const SharedModel& self) { return self.model().ragged(); })
      .def_prop_ro("device", [](const SharedModel& self) { return self.model().device(); })
      .def_prop_ro("machine", [](const SharedModel& self) { return self.model().machine(); })
      .def_prop_ro("notes", [](const SharedModel& self) { return self.model().notes(); })
      .def_prop_ro("threads", &SharedModel::threads)
      .def(
          "steps",
          [](const SharedModel& self, const std::optional<nb::dict>& inputs) {
            const Record record = given_or_generated(self, inputs);
            return to_python(
                without_gil([&] { return self.model().steps(record, self.threads()); }));
          },
          nb::arg().none())
      .def(
          "benchmark",
          [](const SharedModel& self, const std::optional<nb::dict>& inputs,
             std::optional<int64_t> runs, int sessions) {
            const Record record = given_or_generated(self, inputs);
            return to_python(without_gil(
                [&] { return benchmark(self.model(), record, {runs, self.threads(), sessions}); }));
          },
          nb::arg().none(), nb::arg().none(), nb::arg())
      .def(
          "profile",
          [](const SharedModel& self, const std::optional<nb::dict>& inputs,
             std::optional<int64_t> runs, const Trace& trace) {
            const Record record = given_or_generated(self, inputs);
            return to_python(without_gil(
                [&] { return profile(self.model(), record, {runs, self.threads(), trace}); }));
          },
          nb::arg().none(), nb::arg().none(), nb::arg())
      .def("explain",
           [](const SharedModel& self, const std::string& name) {
             return to_python(without_gil([&] { return explain(self.model(), name); }));
           })
      .def("evaluate", evaluate_model, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg(),
           nb::arg().none())
      .def("run", &SharedModel::run, nb::arg(), nb::arg().none(), nb::arg())
      .def("run_on_gpu", &SharedModel::run_on_gpu)
      .def("wait", &SharedModel::wait)
      .def_prop_ro("deadline", &SharedModel::deadline)
      .def("set_deadline", &SharedModel::set_deadline, nb::arg().none())
      .def("cancel", &SharedModel::cancel)
      .def("with_threads",
           [](const SharedModel& self, int threads) { return shared(self.model(), threads); });
}

void define_generator(nb::module_& module) {
  nb::class_<Generator>(module, "Generator")
      .def("__init__",
           [](Generator* self, const SharedModel& model, const std::string& cache) {
             without_gil([&] { new (self) Generator(model.model(), {model.threads(), cache}); });
           })
      .def_prop_ro("context", &Generator::context)
      .def_prop_ro("notes", &Generator::notes)
      .def("start",
           [](Generator& self, std::vector<Tokens> prompts, int64_t max_new_tokens,
              double temperature, int64_t top_k, double top_p, uint64_t seed, Tokens stop) {
             self.start(std::move(prompts),
                        {max_new_tokens, temperature, top_k, top_p, seed, std::move(stop)});
           })
      .def("step", [](Generator& self) {
        std::vector<std::pair<size_t, int64_t>> tokens;
        for (const NewToken& next : without_gil([&] { return self.step(); }))
          tokens.emplace_back(next.sequence, next.token);
        return tokens;
      });
}

void define_data(nb::module_& module) {
  nb::class_<Dataset>(module, "Dataset")
      .def_static(
          "open",
          [](const std::vector<std::string>& arguments) { return Dataset::open(arguments); })
      .def_static("of", [](const std::vector<nb::dict>& batches) {
        std::vector<Record> records;
        for (const nb::dict& arrays : batches) records.push_back(record_of(arrays));
        return Dataset(std::move(records));
      });
  module.def("write_npz", [](const fs::path& path, const nb::dict& arrays) {
    write_npz(path, record_of(arrays));
  });
  module.def("read_labels", read_labels);
}

void define_trace(nb::module_& module) {
  nb::class_<Trace>(module, "Trace")
      .def(nb::init<>())
      .def_prop_ro("runs", &Trace::runs)
      .def("profiles",
           [](const Trace& self) {
             nb::list list;
             for (const Profile& one : without_gil([&] { return self.profiles(); }))
               list.append(to_python(one));
             return list;
           })
      .def("write", [](const Trace& self, const fs::path& path) {
        return without_gil([&] { self.write(path); });
      });
  module.def(
      "record_in", [](std::optional<Trace> trace) { open_trace() = std::move(trace); },
      nb::arg().none());
}

void raise_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    // Names in a damaged model may be any bytes.
    const nb::object type =
        nb::module_::import_("quench.errors").attr("BY_CODE")[static_cast<int>(error.code())];
    PyErr_SetObject(type.ptr(), nb::bytes(error.what()).attr("decode")("utf-8", "replace").ptr());
  }
}

}  // namespace

NB_MODULE(_core, module) {  // NOLINT: the macro's own style
  nb::set_leak_warnings(false);
  nb::register_exception_translator(raise_error);
  module.attr("version") = QUENCH_VERSION;
  define_data(module);
  define_trace(module);
  define_model(module);
  define_generator(module);
  module.def("compile", compile_model, nb::arg(), nb::arg(), nb::arg().none());
  module.def("inputs_of", [](nb::handle source, const nb::dict& options) {
    return to_python(inputs_of(source_of(source), options_of(options)));
  });
  module.def("external_data_of", [](nb::handle source, const nb::dict& options) {
    return external_data_of(source_of(source), options_of(options));
  });
  module.def("save_statistics", [](nb::handle source, const nb::dict& given) {
    const OnnxSource onnx = source_of(source);
    CompileOptions options = options_of(given);
    options.progress = interruptible(nb::none());
    without_gil([&] { save_statistics(onnx, options); });
  });
  module.def("is_compiled_file", Model::is_compiled_file);
}

}  // namespace quench::python
