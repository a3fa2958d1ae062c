#include <algorithm>

#include "cpu/kernels.h"
#include "ir/evaluate.h"
#include "plan/store_layout.h"

namespace quench::cpu {
namespace {

class ReferenceKernel : public BoundKernel {
 public:
  ReferenceKernel(SharedStep step, Bindings bindings)
      : step_(std::move(step)), bindings_(std::move(bindings)) {}

  size_t scratch_bytes() const override { return 0; }

  void run(const Launch& launch) const override {
    std::vector<Tensor> operands;
    for (const Node* node : step_->body->inputs()) {
      const Input& input = *node->as<Input>();
      const std::optional<Const>& constant = step_->constants[operands.size()];
      operands.push_back(constant ? constant->plain()
                                  : Tensor(input.dtype, evaluate(input.shape, bindings_),
                                           launch.inputs[operands.size()]));
    }
    const std::vector<Tensor> results = evaluate_op(Fused{step_->body}, operands, bindings_);
    for (size_t i = 0; i < results.size(); ++i) {
      const std::byte* from = results[i].data();
      for (const std::span<std::byte> slab :
           StoreLayout(step_->program, i, bindings_).slabs_at(launch.outputs[i])) {
        std::copy_n(from, slab.size(), slab.data());
        from += slab.size();
      }
    }
  }

 private:
  SharedStep step_;
  Bindings bindings_;
};

}  // namespace

Candidate reference_candidate(const SharedStep& step) {
  return {"reference", [step](const Bindings& bindings, int /*threads*/) {
            return std::make_unique<ReferenceKernel>(step, bindings);
          }};
}

}  // namespace quench::cpu
