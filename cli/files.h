// Opening the files that the arguments name.
#pragma once

#include "arguments.h"
#include "console.h"

namespace quench::cli {

// By its name too, so that a damaged one is reported as what it was meant to be.
bool is_compiled(const std::filesystem::path& path);

Compilation compile_source(const Arguments& arguments, Console& console);

// Loads a .qnch file, or compiles an ONNX one.
Model open_model(const Arguments& arguments, Console& console);

// Either kind of file, as it is.
Model open_reference(const std::filesystem::path& path, const std::string& device);

// At the sizes of --dim and --shape.
Record generated_inputs(const Model& model, const Arguments& arguments);

// Fails now if an output could not be written, or is an input or another output.
void check_outputs(const Arguments& arguments);

}  // namespace quench::cli
