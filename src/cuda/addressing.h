// Where a generated functor finds a step's arrays.
#pragma once

#include "cuda/rows.h"
#include "cuda/step.h"

namespace quench::cuda {

// A step's program as a functor, at the sizes of one request.
struct Generated : Rows {
  // An operand lies `bytes` into one of the step's inputs, or into its workspace.
  struct Place {
    static constexpr int kWorkspace = -1;
    int input = 0;
    int64_t bytes = 0;

    bool operator==(const Place&) const = default;
  };
  std::vector<Place> places = {};
  std::vector<int64_t> sizes = {};

  FunctorArguments arguments(const StepCall& call) const;
};

// An expression for the value of a Load at the point `x`.
struct Reading {
  std::string code;
  bool varies_along_row = false;
};

// Collects a functor's arrays. Static sizes go into its code, and symbolic ones into its arguments.
class Addressing {
 public:
  // If `is_flat`, all of the space is one row.
  Addressing(const StepRequest& request, bool is_flat);

  Reading read(const Load& load, bool per_row);
  // An array of all rows and columns, at the start of the workspace.
  Reading read_workspace(DType dtype);

  // None if a kernel's parameters cannot hold all arrays and sizes.
  std::optional<Generated> finish(std::string body);

 private:
  struct Axis {
    Dim size;
    Dim stride;
  };
  // Outermost first, and each as long as it can be.
  using Axes = std::vector<Axis>;
  struct Walk {
    Axes down;
    Axes across;
  };

  Walk walk_of(const Access& access, bool per_row) const;
  bool stays(const Axes& axes) const;
  int alignment_of(const Dim& count) const;
  std::string number(const Dim& dim);
  std::string index_along(const Axes& axes, std::string_view counter);
  std::string index_at_point(const Walk& walk);
  std::string gathered(const Indirection& indirection, const std::string& index);
  Array array_of(DType dtype, const Axes& down, bool per_row, int alignment);
  size_t add_operand(const Array& array, const Operand& operand);
  size_t add_operand(const Array& array, const Generated::Place& place);
  void add_output(size_t output);

  const StepRequest& request_;
  Space space_;
  std::vector<Dim> symbolic_;
  Generated generated_;
};

}  // namespace quench::cuda
