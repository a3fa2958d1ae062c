#include "base/arrays.h"
#include "base/text.h"
#include "ir/builder.h"
#include "ir/scanner.h"
#include "ir/text.h"
#include "ir/verify.h"

namespace quench {
namespace {

template <size_t... kIndices>
std::optional<Op> op_named(std::string_view name, std::index_sequence<kIndices...> /*indices*/) {
  for (const Op& op : {Op(std::in_place_index<kIndices>)...}) {
    if (name_of(op) == name) return op;
  }
  return std::nullopt;
}

class Parser {
 public:
  Parser(Scanner& scanner, const FindTensor& find) : in_(scanner), find_(find) {}

  Graph graph() {
    constexpr int kDeepest = 32;
    if (++depth_ > kDeepest || !in_.accept_word("graph")) in_.fail_expecting("a graph");
    in_.expect('{');
    Builder b(Builder::Mode::kVerbatim);
    while (!in_.accept('}')) {
      if (in_.accept_word("range")) {
        b.inherit_facts({}, {{{std::string(in_.word()), in_.integer(), in_.integer()}}});
      } else if (in_.accept_word("check")) {
        b.inherit_facts({{check()}}, {});
      } else if (in_.accept_word("output")) {
        std::string name = in_.quoted();
        b.output(std::move(name), value(b));
      } else {
        node(b);
      }
    }
    --depth_;
    return b.finish();
  }

  // A field that is left out keeps its default, so ops can gain fields and old files still open.
  template <class T>
  Parser& operator()(std::string_view name, T& field) {
    if (in_.accept_field(name)) read(field);
    return *this;
  }

 private:
  template <class T>
  T known(const std::optional<T>& found, std::string_view what) {
    if (!found) in_.fail_expecting(what);
    return *found;
  }

  template <class T>
  T next() {
    T result{};
    read(result);
    return result;
  }

  void read(int64_t& field) { field = in_.integer(); }
  void read(double& field) { field = in_.real(); }
  void read(std::string& field) { field = in_.quoted(); }
  void read(Dim& field) { field = in_.dim(); }
  void read(DType& field) { field = known(dtype_named(in_.word()), "an element type before this"); }
  void read(ScalarOp& field) {
    field = known(scalar_op_named(in_.word()), "a scalar op before this");
  }
  void read(std::shared_ptr<const Graph>& field) { field = std::make_shared<const Graph>(graph()); }

  void read(bool& field) {
    field = in_.accept_word("true");
    if (!field && !in_.accept_word("false")) in_.fail_expecting("true or false");
  }

  void read(LayoutEntry& field) {
    field.axis = in_.integer();
    in_.expect(':');
    field.is_nibbles = in_.accept_word("nibbles");
    field.size = field.is_nibbles ? 2 : in_.integer();
  }

  template <class T>
  void read(std::vector<T>& field) {
    in_.expect('[');
    if (in_.accept(']')) return;
    do {
      field.push_back(next<T>());
    } while (in_.accept(','));
    in_.expect(']');
  }

  void read(Tensor& field) {
    const auto dtype = next<DType>();
    const auto shape = next<Extents>();
    if (in_.accept('#')) {
      field = find_(in_.integer(), dtype, shape);
    } else if (is_float(dtype)) {
      field = tensor_of(dtype, shape, next<std::vector<double>>());
    } else {
      field = integer_tensor_of(dtype, shape, next<Extents>());
    }
  }

  Check check() {
    Check result;
    if (in_.accept_word("equal_or_one")) {
      result.relation = Check::Relation::kEqualOrOne;
    } else if (in_.accept_word("at_most")) {
      result.relation = Check::Relation::kAtMost;
    } else if (!in_.accept_word("equal")) {
      in_.fail_expecting("equal, equal_or_one or at_most");
    }
    result.a = in_.dim();
    in_.expect(',');
    result.b = in_.dim();
    result.reason = in_.quoted();
    return result;
  }

  Value value(Builder& b) {
    in_.expect('%');
    const int64_t id = in_.integer();
    if (id < 0 || id >= std::ssize(b.graph().values)) {
      fail(ErrorCode::kInvalidModel, "%{} is used before it is defined", id);
    }
    return {b, static_cast<ValueId>(id)};
  }

  void node(Builder& b) {
    const size_t first = b.graph().values.size();
    size_t count = 0;
    do {
      in_.expect('%');
      if (std::cmp_not_equal(in_.integer(), first + count++))
        in_.fail_expecting("values numbered in order");
    } while (in_.accept(','));
    in_.expect('=');
    const std::string_view name = in_.word();
    std::optional<Op> op = op_named(name, std::make_index_sequence<std::variant_size_v<Op>>());
    if (!op) fail(ErrorCode::kInvalidModel, "there is no op {}", quote(name));
    std::visit([this](auto& kind) { kind.fields(*this); }, *op);

    std::vector<Value> operands;
    for (bool more = in_.accept_word("on"); more; more = in_.accept(','))
      operands.push_back(value(b));
    in_.expect(':');
    std::vector<Type> stated;
    do {
      stated.push_back({next<DType>(), next<Shape>()});
    } while (in_.accept(','));
    std::vector<Source> sources;
    for (bool more = in_.accept_word("from"); more; more = in_.accept(',')) {
      sources.push_back({in_.quoted(), in_.accept_word("in") ? in_.quoted() : ""});
    }

    b.set_sources(std::move(sources));
    b.add(std::move(*op), operands);
    std::vector<Type> inferred;
    for (size_t i = first; i < b.graph().values.size(); ++i)
      inferred.push_back(b.graph().values[i].type);
    if (inferred != stated || count != stated.size()) {
      fail(ErrorCode::kInvalidModel, "%{} is said to be {}, but is {}", first, to_string(stated[0]),
           to_string(inferred[0]));
    }
  }

  Scanner& in_;
  const FindTensor& find_;
  int depth_ = 0;
};

}  // namespace

Graph parse(std::string_view text, const FindTensor& find) {
  Scanner scanner(text);
  Graph graph = with_context([&] { return fmt::format("line {} of the graph", scanner.line()); },
                             [&] {
                               Graph parsed = Parser(scanner, find).graph();
                               if (!scanner.at_end()) scanner.fail_expecting("the end");
                               return parsed;
                             });
  verify(graph);
  return graph;
}

}  // namespace quench
