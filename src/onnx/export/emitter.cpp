#include "onnx/export/emitter.h"

#include <algorithm>

#include "base/arrays.h"
#include "base/text.h"
#include "ir/match.h"
#include "onnx/tensor_reader.h"

namespace quench::onnx {
namespace {

std::string describe(const DraftAttribute& attribute) {
  return std::visit(
      [&]<class Kind>(const Kind& value) {
        if constexpr (std::is_same_v<Kind, Extents>) {
          return fmt::format("{}={}", attribute.name, to_string(value));
        } else if constexpr (std::is_same_v<Kind, std::shared_ptr<DraftGraph>>) {
          return fmt::format("{}={}", attribute.name, static_cast<const void*>(value.get()));
        } else {
          return fmt::format("{}={}", attribute.name, value);
        }
      },
      attribute.value);
}

Placed emit_source(Emitter& e, Value x) {
  if (const auto* iota = x.as<Iota>())
    return {e.add("Range", {e.size(0), e.size(iota->size), e.size(1)}), {0}};
  std::string name = e.sizes(x.as<FromDims>()->values);
  if (x.rank() != 1) name = e.add("Reshape", {name, e.sizes(x.shape())});
  return {e.converted(name, DType::kI64, x.dtype()), plain_order(x.rank())};
}

Placed emit(Emitter& e, Value x) {
  const Op& op = x.node().op;
  if (is_source(op)) return emit_source(e, x);
  if (is_view(op)) return emit_view(e, x);
  if (is_any<Concat, Gather>(op)) return emit_join_or_lookup(e, x);
  if (is_any<Map>(op)) return emit_map(e, x);
  if (is_any<Cast>(op)) return emit_cast(e, x);
  if (is_any<Reduce, Softmax, LayerNorm>(op)) return emit_row_op(e, x);
  if (is_any<Pool>(op)) return emit_pool(e, x);
  if (is_any<MatMul, Conv>(op)) return emit_product(e, x);
  if (is_any<GroupedMatMul>(op)) return emit_grouped_product(e, x);
  if (is_any<Quantize, Dequantize>(op)) return emit_scaled(e, x, e.order_of(x.operand(0)));
  if (is_any<Host>(op)) return emit_routine(e, x);
  fail(ErrorCode::kUnsupported, "ONNX has no operator for {}", name_of(op));
}

}  // namespace

Emitter::Emitter(const Graph& graph, Shared& shared, const Emitter* outer)
    : shared_(shared),
      outer_(outer),
      uses_(graph.use_counts()),
      last_users_(graph.values.size(), -1),
      placed_(graph.values.size()) {
  // The copy has the same ids, and gives Values to match on.
  for (const Node& node : graph.nodes) {
    std::vector<Value> operands;
    for (const ValueId input : node.inputs) {
      operands.push_back(value(input));
      last_users_[input] = node.output;
    }
    builder_.set_sources(node.sources);
    builder_.add(node.op, operands);
  }
}

std::vector<Value> Emitter::inputs() {
  std::vector<Value> values;
  for (const Node* input : builder_.graph().inputs()) values.push_back(value(input->output));
  return values;
}

Value Emitter::only_user(Value x) {
  return uses_[x.id()] == 1 && last_users_[x.id()] >= 0 ? value(last_users_[x.id()]) : Value();
}

void Emitter::bind(Value x, Placed placed) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    const std::string* symbol = x.dim(axis).symbol_name();
    if (symbol == nullptr || find(&Emitter::symbols_, *symbol) != nullptr) continue;
    define(*symbol,
           add("Gather", {add("Shape", {placed.name}), sizes({place_of(axis, placed.order)})}));
  }
  placed_[x.id()] = std::move(placed);
}

void Emitter::declare_input(Value x, const std::string& name) {
  if (x.dtype() == DType::kE4M3) need_opset(kFloat8Opset);
  draft_.inputs.push_back({name, x.type()});
  bind(x, {name, plain_order(x.rank())});
}

void Emitter::declare_output(Value x, const std::string& output) {
  draft_.outputs.push_back({output, x.type()});
  const std::string stored = name(x);
  if (stored == output) return;
  add_node("Identity", {stored}, {}, 1);
  draft_.nodes.back().outputs = {output};
}

void Emitter::emit_nodes() {
  for (const Node& node : builder_.graph().nodes) {
    // Constants are written when they are read, in the order that is then wanted.
    if (placed_[node.output] || node.as<Const>() != nullptr) continue;
    source_ = node.sources.empty() ? "" : node.sources[0].node;
    const Value x = value(node.output);
    with_context([&] { return "node " + label_of(node.sources); },
                 [&] { is_barrier(node.op) ? emit_barrier(*this, x) : bind(x, emit(*this, x)); });
  }
  source_.clear();
}

Extents Emitter::order_of(Value x) const {
  return placed_[x.id()] ? placed_[x.id()]->order : plain_order(x.rank());
}

std::string Emitter::name(Value x, const Extents& order) {
  if (const Tensor* tensor = plain_constant(x))
    return constant(std::ranges::is_sorted(order) ? *tensor : transposed(*tensor, order));
  const Placed& placed = placed_[x.id()].value();
  if (order == placed.order) return placed.name;
  // Runtimes look for a DequantizeLinear right ahead of a product.
  if (x.as<Dequantize>() != nullptr && x.operand(0).dtype() != DType::kE4M3)
    return emit_scaled(*this, x, order).name;
  Extents permutation;
  for (const int64_t axis : order) permutation.push_back(place_of(axis, placed.order));
  const DType moved = x.dtype() == DType::kE4M3 ? DType::kF32 : x.dtype();
  return converted(
      add("Transpose", {converted(placed.name, x.dtype(), moved)}, {{"perm", permutation}}), moved,
      x.dtype());
}

std::string Emitter::name(Value x) { return name(x, plain_order(x.rank())); }

std::string Emitter::widened(Value x, const Extents& order, std::optional<DType> dtype) {
  return converted(name(x, order), x.dtype(), dtype.value_or(working_type(x.dtype())));
}

std::string Emitter::converted(const std::string& name, DType from, DType to) {
  if (from == to) return name;
  if (from == DType::kE4M3 || to == DType::kE4M3) need_opset(kFloat8Opset);
  return add("Cast", {name}, {{"to", data_type_of(to)}});
}

std::string Emitter::initializer(const Tensor& tensor, std::string_view type) {
  const Tensor& first = shared_.pool.first_like(tensor);
  std::string& known = shared_.known_constants[{type, &first}];
  if (known.empty()) shared_.constants.push_back({known = new_name(), first});
  return known;
}

std::string Emitter::constant(const Tensor& tensor) {
  if (tensor.dtype() == DType::kE4M3) need_opset(kFloat8Opset);
  return initializer(tensor, name_of(tensor.dtype()));
}

std::string Emitter::nibbles(const Tensor& bytes) {
  return *shared_.nibbles.insert(initializer(bytes, "u4")).first;
}

std::string Emitter::scalar(DType dtype, double number) {
  return constant(tensor_of(dtype, {}, {{number}}));
}

std::string Emitter::add(std::string_view type, const Names& inputs, const Attributes& attributes) {
  const std::string key =
      fmt::format("{}({}){}", type, join(inputs, ",", quote), join(attributes, ",", describe));
  if (const std::string* known = find(&Emitter::known_nodes_, key)) return *known;
  return known_nodes_[key] = add_node(type, inputs, attributes, 1)[0];
}

Emitter::Names Emitter::add_node(std::string_view type, Names inputs, Attributes attributes,
                                 size_t outputs) {
  Names results(outputs);
  for (std::string& result : results) result = new_name();
  // Layers keep their names, so that they can be found again.
  const bool is_layer =
      type == "Conv" || type == "MatMul" || type == "Gemm" || type == kMatMulNBits;
  std::string label = is_layer ? source_ : "";
  while (label.empty() || !shared_.names.insert(label).second)
    label = fmt::format("{}/{}_{}", source_, type, ++shared_.count);
  draft_.nodes.push_back({type, label, std::move(inputs), results, std::move(attributes)});
  return results;
}

std::string Emitter::new_name() {
  while (true) {
    std::string name = fmt::format("t{}", ++shared_.count);
    if (!shared_.names.contains(name)) return name;
  }
}

const std::string* Emitter::find(Table Emitter::* table, const std::string& key) const {
  if (const auto found = (this->*table).find(key); found != (this->*table).end())
    return &found->second;
  return outer_ != nullptr ? outer_->find(table, key) : nullptr;
}

}  // namespace quench::onnx
