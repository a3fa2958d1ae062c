// Steps that are one routine.
#include "cpu/kernels.h"
#include "ir/routines.h"

namespace quench::cpu {
namespace {

class HostKernel : public BoundKernel {
 public:
  HostKernel(const Anchor& anchor, const Bindings& bindings)
      : op_(std::get<Host>(anchor.op)),
        routine_(routine_named(op_.routine)),
        integers_(evaluate(op_.integers, bindings)),
        result_(anchor.result.dtype, evaluate(anchor.result.shape, bindings), nullptr) {
    for (const Operand& operand : anchor.operands) {
      inputs_.push_back(operand.input);
      operands_.emplace_back(operand.dtype, evaluate(operand.access.shape, bindings), nullptr);
    }
  }

  size_t scratch_bytes() const override { return 0; }

  void run(const Launch& launch) const override {
    for (size_t i = 0; i < operands_.size(); ++i) operands_[i].refer_to(launch.inputs[inputs_[i]]);
    result_.refer_to(launch.outputs[0]);
    scratch_.release();
    routine_.run({operands_, integers_, op_.reals, result_, scratch_, launch.pool, runs_++});
  }

 private:
  const Host& op_;
  const Routine& routine_;
  Extents integers_;
  std::vector<int> inputs_;
  // A bound kernel belongs to one session.
  mutable std::vector<Tensor> operands_;
  mutable Tensor result_;
  mutable Scratch scratch_;
  mutable uint64_t runs_ = 0;
};

}  // namespace

std::vector<Candidate> host_candidates(const SharedStep& step) {
  return {{"host", [step](const Bindings& bindings, int /*threads*/) {
             return std::make_unique<HostKernel>(*step->program.anchor, bindings);
           }}};
}

}  // namespace quench::cpu
