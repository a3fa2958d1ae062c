// Quantizes a model with static scales, and gives the speed won and the accuracy lost.
//
//   quantize model.onnx samples.npy model.qnch
#include <quench/quench.h>

#include <iostream>

int main(int count, char** words) {
  if (count != 4) {
    std::cerr << "usage: quantize MODEL.onnx DATA OUT.qnch\n";
    return 2;
  }
  try {
    const quench::Dataset data = quench::Dataset::open({{words[2]}});
    const quench::Model exact = quench::compile(words[1]).model;
    const quench::Model fast =
        quench::compile(words[1], {.quant = "int8-static", .calib = data}).model;
    fast.save(words[3]);

    const quench::Record inputs = fast.sample_inputs();
    std::cout << quench::benchmark(exact, inputs, {.runs = 20}).median_ms << " ms -> "
              << quench::benchmark(fast, inputs, {.runs = 20}).median_ms << " ms\n"
              << quench::evaluate(fast, exact, data).outputs[0].snr_db << " dB\n";
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << "\n";
    return 1;
  }
}
