#include "support/guard_pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "base/checked.h"
#include "base/memory.h"

namespace quench {
namespace {

class GuardedCopies {
 public:
  explicit GuardedCopies(bool ends_at_guard) : ends_at_guard_(ends_at_guard) {}

  std::byte* add(const std::byte* from, int64_t bytes) {
    const int64_t page = sysconf(_SC_PAGESIZE);
    const int64_t inside = round_up(bytes, page);
    const size_t length = inside + 2 * page;
    void* start = mmap(nullptr, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) throw std::bad_alloc();
    mappings_.emplace_back(start, [length](void* mapped) { munmap(mapped, length); });
    std::byte* first = static_cast<std::byte*>(start) + page;
    mprotect(first, inside, PROT_READ | PROT_WRITE);
    std::byte* copy = ends_at_guard_ ? first + inside - bytes : first;
    std::copy_n(from, bytes, copy);
    return copy;
  }

 private:
  bool ends_at_guard_;
  std::vector<std::shared_ptr<void>> mappings_;
};

class GuardedKernel : public BoundKernel {
 public:
  GuardedKernel(const StepRun& run, const BoundKernel& kernel, bool ends_at_guard)
      : run_(run), kernel_(kernel), ends_at_guard_(ends_at_guard) {}

  size_t scratch_bytes() const override { return kernel_.scratch_bytes(); }

  void run(const Launch& launch) const override {
    const auto& [body, program, constants] = *run_.step().definition;
    const auto bytes_of = [&](ValueId value) {
      const Type& type = run_.step().definition->body->type(value);
      return product(type.shape).evaluate(run_.sizes()) * static_cast<int64_t>(size_of(type.dtype));
    };
    GuardedCopies copies(ends_at_guard_);
    std::vector<const std::byte*> inputs;
    for (const Node* input : body->inputs()) {
      const std::optional<Const>& constant = constants[inputs.size()];
      const int64_t bytes =
          constant ? static_cast<int64_t>(constant->stored.byte_size()) : bytes_of(input->output);
      inputs.push_back(copies.add(launch.inputs[inputs.size()], bytes));
    }
    std::vector<std::byte*> outputs(launch.outputs.begin(), launch.outputs.end());
    for (size_t i = 0; i < outputs.size(); ++i) {
      // Slabs lie among other steps' results.
      if (!program.slabs[i]) outputs[i] = copies.add(outputs[i], bytes_of(body->outputs[i].value));
    }
    std::vector<std::byte*> scratch;
    for (const std::byte* own : launch.scratch)
      scratch.push_back(
          copies.add(own, round_up(static_cast<int64_t>(scratch_bytes()), kAlignment)));
    kernel_.run({inputs, outputs, launch.pool, scratch, launch.fault, launch.next_weights});
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!program.slabs[i])
        std::copy_n(outputs[i], bytes_of(body->outputs[i].value), launch.outputs[i]);
    }
  }

 private:
  const StepRun& run_;
  const BoundKernel& kernel_;
  bool ends_at_guard_;
};

}  // namespace

void run_between_guard_pages(const StepRun& run, const BoundKernel& kernel) {
  for (const bool ends_at_guard : {false, true}) {
    run.fill_results(std::byte{0xff});
    run.run(GuardedKernel(run, kernel, ends_at_guard));
  }
}

}  // namespace quench
