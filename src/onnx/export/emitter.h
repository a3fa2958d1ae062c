// Writes one graph's nodes as ONNX operators.
//
// A value may be stored with its axes in any order. A Transpose only changes that order, and most
// operators work in the order that they find. So the transposes around convolutions cancel.
#pragma once

#include <map>
#include <set>
#include <unordered_map>

#include "base/tensor_pool.h"
#include "ir/builder.h"
#include "onnx/export/draft.h"

namespace quench::onnx {

inline constexpr int64_t kFloat8Opset = 19;

// The tensor `name` is transpose(value, order).
struct Placed {
  std::string name;
  Extents order;
};

// What a model's graphs have in common.
struct Shared {
  bool lacks_dot_products = false;
  // ONNX Runtime drops a Relu ahead of a QuantizeLinear to e4m3, and fails on a Clip.
  bool avoids_clamps = false;
  int64_t opset = 0;
  std::vector<NamedTensor> constants = {};
  std::set<std::string> nibbles = {};
  bool has_matmul_nbits = false;
  // Layers and branches that share weights each make a copy of them to write.
  TensorPool pool = {};
  // The names of constants by their type, and their address in the pool.
  std::map<std::pair<std::string_view, const Tensor*>, std::string> known_constants = {};
  // Those of the model's inputs and outputs, and of its nodes.
  std::set<std::string> names = {};
  int64_t count = 0;
};

class Emitter {
 public:
  using Names = std::vector<std::string>;
  using Attributes = std::vector<DraftAttribute>;

  // `outer` is writing the graph that this one is a body in.
  Emitter(const Graph& graph, Shared& shared, const Emitter* outer = nullptr);

  // ---- The graph ----

  Value value(ValueId id) { return {builder_, id}; }
  std::vector<Value> inputs();
  // The result of the one node that reads `x`, if no other does and it is no output.
  Value only_user(Value x);

  // Says where a value is, which also gives the symbols in its shape. Its node is then left out.
  void bind(Value x, Placed placed);
  void declare_input(Value x, const std::string& name);
  void declare_output(Value x, const std::string& output);
  void emit_nodes();
  bool is_body() const { return outer_ != nullptr; }
  DraftGraph& draft() { return draft_; }
  DraftGraph finish() { return std::move(draft_); }

  // ---- Operands ----

  Extents order_of(Value x) const;
  std::string name(Value x, const Extents& order);
  std::string name(Value x);
  // In working_type(), or in `dtype`.
  std::string widened(Value x, const Extents& order, std::optional<DType> dtype = {});
  std::string converted(const std::string& name, DType from, DType to);

  std::string constant(const Tensor& tensor);
  // Of u8 below 16, as uint4.
  std::string nibbles(const Tensor& bytes);
  std::string scalar(DType dtype, double number);
  // An i64 vector, and an i64 of rank 0.
  std::string sizes(const Shape& dims);
  std::string size(const Dim& dim);
  // `vector` has one element.
  void define(const std::string& symbol, const std::string& vector) { symbols_[symbol] = vector; }

  // ---- Operators ----

  // Equal nodes are made once.
  std::string add(std::string_view type, const Names& inputs, const Attributes& attributes = {});
  Names add_node(std::string_view type, Names inputs, Attributes attributes, size_t outputs);
  std::string new_name();

  Shared& shared() { return shared_; }
  int64_t opset() const { return shared_.opset; }
  void need_opset(int64_t least) { shared_.opset = std::max(shared_.opset, least); }

 private:
  using Table = std::unordered_map<std::string, std::string>;

  // In this graph's table, or else in that of one around it.
  const std::string* find(Table Emitter::* table, const std::string& key) const;
  std::string initializer(const Tensor& tensor, std::string_view type);
  std::string formula(const Dim& dim);
  std::string formula(const Atom& atom);

  Builder builder_{Builder::Mode::kVerbatim};
  Shared& shared_;
  const Emitter* outer_;
  std::vector<int> uses_;
  std::vector<ValueId> last_users_;
  std::vector<std::optional<Placed>> placed_;
  Table symbols_;
  Table known_nodes_;
  std::string source_;
  DraftGraph draft_;
};

Extents plain_order(int rank);
// Of a channels-last value that is stored as ONNX's convolutions take it.
Extents channels_first_order(int rank);
int64_t place_of(int64_t axis, const Extents& order);
Shape in_order(const Shape& shape, const Extents& order);
// The order in which to work on `operands`: that of the first that has one of its own.
Extents leading_order(const Emitter& e, std::span<const Value> operands);
std::vector<Value> operands_of(Value x);

// The elements of a constant, or of a Broadcast of one to known sizes.
std::optional<Tensor> spelled_out(Value x);

// A type that holds this one's numbers, and that runtimes have arithmetic for.
DType working_type(DType dtype);

// Each writes the node that makes `x`, and lies in the file for its kind of op.
Placed emit_view(Emitter& e, Value x);
Placed emit_join_or_lookup(Emitter& e, Value x);
Placed emit_map(Emitter& e, Value x);
Placed emit_cast(Emitter& e, Value x);
Placed emit_row_op(Emitter& e, Value x);
Placed emit_pool(Emitter& e, Value x);
Placed emit_product(Emitter& e, Value x);
Placed emit_grouped_product(Emitter& e, Value x);
Placed emit_routine(Emitter& e, Value x);
// A Quantize or a Dequantize, with its result in that order.
Placed emit_scaled(Emitter& e, Value x, const Extents& order);
// Binds all its results.
void emit_barrier(Emitter& e, Value first);

}  // namespace quench::onnx
