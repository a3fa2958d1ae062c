// quench from C. A function that can fail returns a status, and leaves its results untouched if it
// does; quench_last_error() then has the message. Each _free takes NULL.
#pragma once

// NOLINTBEGIN(modernize-*, readability-identifier-naming, performance-enum-size): this is C
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  QUENCH_OK = 0,
  QUENCH_INVALID_ARGUMENT = 1,
  QUENCH_INVALID_INPUT = 2,
  QUENCH_INVALID_MODEL = 3,
  QUENCH_UNSUPPORTED = 4,
  QUENCH_IO = 5,
  QUENCH_OUT_OF_MEMORY = 6,
  QUENCH_INTERNAL = 7,
  QUENCH_CANCELLED = 8,
} quench_status;

typedef enum {
  QUENCH_F32 = 0,
  QUENCH_F64 = 1,
  QUENCH_F16 = 2,
  QUENCH_BF16 = 3,
  QUENCH_I8 = 4,
  QUENCH_I16 = 5,
  QUENCH_I32 = 6,
  QUENCH_I64 = 7,
  QUENCH_U8 = 8,
  QUENCH_U16 = 9,
  QUENCH_U32 = 10,
  QUENCH_U64 = 11,
  QUENCH_BOOL = 12,
  QUENCH_E4M3 = 13,
} quench_dtype;

// A dense row-major array that someone else owns.
typedef struct {
  quench_dtype dtype;
  size_t rank;
  const int64_t* shape;
  const void* data;
} quench_tensor;

// An input or an output. It lives as long as its model. A size that is left open is -1.
typedef struct {
  const char* name;
  quench_dtype dtype;
  size_t rank;
  const int64_t* shape;
} quench_tensor_info;

typedef struct quench_options quench_options;
// Immutable; any number of sessions and threads may share one.
typedef struct quench_model quench_model;
// The threads and the memory for running a model. For one caller at a time.
typedef struct quench_session quench_session;

const char* quench_version(void);
// Of this thread's latest failure; valid until its next.
const char* quench_last_error(void);

quench_status quench_options_new(quench_options** options);
void quench_options_free(quench_options* options);
// `name` and `value` are a flag of `quench compile` and its argument, as in "quant" and "int8".
// Flags that can be repeated can be set repeatedly.
quench_status quench_options_set(quench_options* options, const char* name, const char* value);

// `options` may be NULL.
quench_status quench_compile(const char* onnx_path, const quench_options* options,
                             quench_model** model);
// `device` is "cpu", "cuda" or "cuda:N", or NULL for the kind that the file was compiled for.
quench_status quench_model_load(const char* path, const char* device, quench_model** model);
quench_status quench_model_save(const quench_model* model, const char* path);
// Its sessions stay usable.
void quench_model_free(quench_model* model);

const quench_tensor_info* quench_model_inputs(const quench_model* model, size_t* count);
const quench_tensor_info* quench_model_outputs(const quench_model* model, size_t* count);
// The warnings of its compilation, and what to know about running it here.
const char* const* quench_model_notes(const quench_model* model, size_t* count);

// 0 threads means all that are available.
quench_status quench_session_new(const quench_model* model, int threads, quench_session** session);
void quench_session_free(quench_session* session);
// From now on, a run that takes longer than `seconds` fails with QUENCH_CANCELLED. INFINITY is
// none.
quench_status quench_session_set_deadline(quench_session* session, double seconds);
// Fails the run in progress in that way, or else the next. Any thread may call it.
quench_status quench_session_cancel(quench_session* session);

// Inputs and outputs are in the model's order. The outputs are set to arrays in the session's
// memory, which are valid until its next run.
quench_status quench_session_run(quench_session* session, const quench_tensor* inputs,
                                 size_t input_count, quench_tensor* outputs, size_t output_count);
// The same with elements in the GPU's memory. The work is put in `stream`, a cudaStream_t.
quench_status quench_session_run_on_device(quench_session* session, const quench_tensor* inputs,
                                           size_t input_count, quench_tensor* outputs,
                                           size_t output_count, void* stream);
// Waits for such runs, and fails if one of them did.
quench_status quench_session_wait(quench_session* session);

#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*, readability-identifier-naming, performance-enum-size)
