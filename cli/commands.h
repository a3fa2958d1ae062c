#pragma once

#include "arguments.h"
#include "console.h"

namespace quench::cli {

void compile_command(const Arguments& arguments, Console& console);
void run_command(const Arguments& arguments, Console& console);
void bench_command(const Arguments& arguments, Console& console);
void eval_command(const Arguments& arguments, Console& console);
void inspect_command(const Arguments& arguments, Console& console);
void profile_command(const Arguments& arguments, Console& console);
void export_command(const Arguments& arguments, Console& console);
void doctor_command(const Arguments& arguments, Console& console);
void operators_command(const Arguments& arguments, Console& console);

}  // namespace quench::cli
