// Compiles a model with one f32 input in int8, and runs one sample of ones.
//
//   cc embed.c $(pkg-config --cflags --libs quench) && ./a.out model.onnx
#include <quench/c_api.h>
#include <stdio.h>
#include <stdlib.h>

static void check(quench_status status) {
  if (status == QUENCH_OK) return;
  fprintf(stderr, "error: %s\n", quench_last_error());
  exit(1);
}

int main(int count, char** words) {
  quench_options* options = NULL;
  quench_model* model = NULL;
  quench_session* session = NULL;
  check(quench_options_new(&options));
  check(quench_options_set(options, "quant", "int8"));
  check(quench_compile(count > 1 ? words[1] : "model.onnx", options, &model));
  check(quench_session_new(model, 0, &session));

  const quench_tensor_info* info = quench_model_inputs(model, NULL);
  int64_t* shape = calloc(info->rank + 1, sizeof(int64_t));
  size_t size = 1;
  for (size_t axis = 0; axis < info->rank; ++axis) {
    shape[axis] = info->shape[axis] >= 0 ? info->shape[axis] : axis == 0 ? 1 : 64;
    size *= shape[axis];
  }
  float* data = calloc(size, sizeof(float));
  for (size_t i = 0; i < size; ++i) data[i] = 1;

  const quench_tensor input = {QUENCH_F32, info->rank, shape, data};
  quench_tensor output;
  check(quench_session_run(session, &input, 1, &output, 1));
  printf("%g\n", *(const float*)output.data);

  free(data);
  free(shape);
  quench_session_free(session);
  quench_model_free(model);
  quench_options_free(options);
  return 0;
}
