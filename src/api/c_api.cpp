#include "quench/c_api.h"

#include <algorithm>

#include "base/fail.h"
#include "quench/compile.h"

// NOLINTBEGIN(readability-identifier-naming): the header's names
struct quench_options {
  quench::CompileOptions compile;
  std::vector<std::string> calib;
};

struct quench_model {
  // What the pointers of a list of quench_tensor_info lead to.
  struct Tensors {
    explicit Tensors(std::vector<quench::TensorInfo> given)
        : infos(std::move(given)), shapes(infos.size()) {
      for (const quench::TensorInfo& info : infos) {
        quench::Extents& shape = shapes[list.size()];
        for (const auto& size : info.shape)
          shape.push_back(size.index() == 0 ? std::get<0>(size) : -1);
        list.push_back(
            {info.name.c_str(), static_cast<quench_dtype>(info.dtype), shape.size(), shape.data()});
      }
    }

    std::vector<quench::TensorInfo> infos;
    std::vector<quench::Extents> shapes;
    std::vector<quench_tensor_info> list;
  };

  quench_model(quench::Model given, std::vector<std::string> warnings)
      : model(std::move(given)),
        inputs(model.inputs()),
        outputs(model.outputs()),
        notes(std::move(warnings)) {
    notes.insert(notes.end(), model.notes().begin(), model.notes().end());
    for (const std::string& note : notes) note_list.push_back(note.c_str());
  }

  quench::Model model;
  Tensors inputs;
  Tensors outputs;
  std::vector<std::string> notes;
  std::vector<const char*> note_list;
};

struct quench_session {
  quench::Session session;
  size_t output_count = 0;
  // Kept between runs, so that one at the same shapes allocates nothing.
  std::vector<quench::Tensor> inputs = {};
};
// NOLINTEND(readability-identifier-naming)

namespace quench {
namespace {

static_assert(QUENCH_BOOL == static_cast<int>(DType::kBool) &&
              QUENCH_E4M3 == static_cast<int>(DType::kE4M3));

std::string& last_error() {
  thread_local std::string message;
  return message;
}

quench_status status_of(ErrorCode code) {
  if (code == ErrorCode::kInvalidArgument) return QUENCH_INVALID_ARGUMENT;
  if (code == ErrorCode::kInvalidInput) return QUENCH_INVALID_INPUT;
  if (code == ErrorCode::kInvalidModel) return QUENCH_INVALID_MODEL;
  if (code == ErrorCode::kUnsupported) return QUENCH_UNSUPPORTED;
  if (code == ErrorCode::kCancelled) return QUENCH_CANCELLED;
  return code == ErrorCode::kIo ? QUENCH_IO : QUENCH_INTERNAL;
}

// Whether a pointer that must be given is.
struct Required {
  template <class T>
  Required(T* pointer) : is_given(pointer != nullptr) {}  // NOLINT(google-explicit-constructor)
  bool is_given;
};

template <class Action>
quench_status guarded(std::initializer_list<Required> required, const Action& action) {
  try {
    if (!std::ranges::all_of(required, &Required::is_given))
      fail(ErrorCode::kInvalidArgument, "an argument is NULL that must not be");
    action();
    return QUENCH_OK;
  } catch (const Error& error) {
    last_error() = error.what();
    return status_of(error.code());
  } catch (const std::bad_alloc&) {
    last_error() = "out of memory";
    return QUENCH_OUT_OF_MEMORY;
  } catch (const std::exception& error) {
    last_error() = error.what();
    return QUENCH_INTERNAL;
  }
}

template <class T>
const T* listed(const std::vector<T>* items, size_t* count) {
  if (count != nullptr) *count = items != nullptr ? items->size() : 0;
  return items != nullptr ? items->data() : nullptr;
}

void point_at(const quench_tensor& given, size_t index, Tensor& tensor) {
  if (given.dtype < QUENCH_F32 || given.dtype > QUENCH_E4M3 ||
      (given.rank > 0 && given.shape == nullptr))
    fail(ErrorCode::kInvalidInput, "input {} has no valid type and shape", index);
  const auto dtype = static_cast<DType>(given.dtype);
  const std::span shape(given.shape, given.rank);
  if (tensor.dtype() != dtype || !std::ranges::equal(tensor.shape(), shape))
    tensor = Tensor(dtype, Extents(shape.begin(), shape.end()), given.data);
  if (tensor.size() > 0 &&
      (given.data == nullptr || reinterpret_cast<uintptr_t>(given.data) % size_of(dtype) != 0))
    fail(ErrorCode::kInvalidInput, "the data of input {} is NULL or misaligned", index);
  tensor.refer_to(given.data);
}

template <class Run>
quench_status run_with(quench_session* session, std::span<const quench_tensor> inputs,
                       std::span<quench_tensor> outputs, const Run& run) {
  return guarded(
      {session, inputs.empty() ? "" : static_cast<const void*>(inputs.data()), outputs.data()},
      [&] {
        if (outputs.size() != session->output_count)
          fail(ErrorCode::kInvalidArgument, "there is room for {} outputs, but the model has {}",
               outputs.size(), session->output_count);
        session->inputs.resize(inputs.size());
        for (size_t i = 0; i < inputs.size(); ++i) point_at(inputs[i], i, session->inputs[i]);
        std::ranges::transform(run(), outputs.begin(), [](const Tensor& output) -> quench_tensor {
          return {static_cast<quench_dtype>(output.dtype()), output.shape().size(),
                  output.shape().data(), output.data()};
        });
      });
}

}  // namespace
}  // namespace quench

// NOLINTBEGIN(cppcoreguidelines-owning-memory): C has no smart pointers
using quench::guarded;

const char* quench_version() { return QUENCH_VERSION; }
const char* quench_last_error() { return quench::last_error().c_str(); }

quench_status quench_options_new(quench_options** options) {
  return guarded({options}, [&] { *options = new quench_options; });
}
void quench_options_free(quench_options* options) { delete options; }

quench_status quench_options_set(quench_options* options, const char* name, const char* value) {
  return guarded({options, name, value}, [&] {
    if (std::string_view(name) != "calib") return options->compile.set(name, value);
    options->calib.emplace_back(value);
  });
}

quench_status quench_compile(const char* onnx_path, const quench_options* options,
                             quench_model** model) {
  return guarded({onnx_path, model}, [&] {
    quench::CompileOptions given = options != nullptr ? options->compile : quench::CompileOptions();
    if (options != nullptr && !options->calib.empty())
      given.calib = quench::Dataset::open(options->calib);
    const quench::Compilation compilation = quench::compile(onnx_path, given);
    *model = new quench_model(compilation.model, compilation.report.warnings);
  });
}

quench_status quench_model_load(const char* path, const char* device, quench_model** model) {
  return guarded({path, model}, [&] {
    *model = new quench_model(quench::Model::load(path, device != nullptr ? device : ""), {});
  });
}

quench_status quench_model_save(const quench_model* model, const char* path) {
  return guarded({model, path}, [&] { model->model.save(path); });
}
void quench_model_free(quench_model* model) { delete model; }

const quench_tensor_info* quench_model_inputs(const quench_model* model, size_t* count) {
  return quench::listed(model != nullptr ? &model->inputs.list : nullptr, count);
}
const quench_tensor_info* quench_model_outputs(const quench_model* model, size_t* count) {
  return quench::listed(model != nullptr ? &model->outputs.list : nullptr, count);
}
const char* const* quench_model_notes(const quench_model* model, size_t* count) {
  return quench::listed(model != nullptr ? &model->note_list : nullptr, count);
}

quench_status quench_session_new(const quench_model* model, int threads, quench_session** session) {
  return guarded({model, session}, [&] {
    *session =
        new quench_session{quench::Session(model->model, threads), model->outputs.list.size()};
  });
}
void quench_session_free(quench_session* session) { delete session; }

quench_status quench_session_set_deadline(quench_session* session, double seconds) {
  return guarded({session}, [&] { session->session.set_deadline(seconds); });
}

quench_status quench_session_cancel(quench_session* session) {
  return guarded({session}, [&] { session->session.cancel(); });
}

quench_status quench_session_run(quench_session* session, const quench_tensor* inputs,
                                 size_t input_count, quench_tensor* outputs, size_t output_count) {
  return quench::run_with(session, {inputs, input_count}, {outputs, output_count},
                          [&] { return session->session.run(session->inputs); });
}

quench_status quench_session_run_on_device(quench_session* session, const quench_tensor* inputs,
                                           size_t input_count, quench_tensor* outputs,
                                           size_t output_count, void* stream) {
  return quench::run_with(session, {inputs, input_count}, {outputs, output_count},
                          [&] { return session->session.run_on_device(session->inputs, stream); });
}

quench_status quench_session_wait(quench_session* session) {
  return guarded({session}, [&] { session->session.wait(); });
}
// NOLINTEND(cppcoreguidelines-owning-memory)
