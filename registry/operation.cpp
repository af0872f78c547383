#include "registry/operation.hpp"

#include "registry/dtype.hpp"

namespace qc::registry {
namespace {

constexpr std::array kTimes{"plan", "run"};
constexpr std::array kFills{"normal",  "positive", "bytes",     "permutation", "index",
                            "offsets", "distinct", "ascending", "descending",  "finite",
                            "earlier", "later",    "small",     "decay"};
constexpr std::array kComparisons{"elements", "rows", "bits", "codes"};
constexpr std::array kEffectsOfBadData{"fault", "skips", "spreads", "may_pass", "drops"};

qc_arg parse_number(const Node& node, Type type) {
  if (type == Type::real) return qc_arg_float(nullptr, node.real());
  return qc_arg_int(nullptr, type == Type::boolean ? int64_t{node.boolean()} : node.integer());
}

bool less(const qc_arg& a, const qc_arg& b) {
  if (a.kind == QC_ARG_NONE || b.kind == QC_ARG_NONE) return false;
  return a.kind == QC_ARG_INT ? a.value.integer < b.value.integer : a.value.real < b.value.real;
}

// Declares every name first, since shapes and defaults may use names that come later in the file.
class OperationParser {
 public:
  explicit OperationParser(Operation& operation) : op_(operation) {}

  void parse(const Node& node) {
    op_.dims = declare(node.entries_at("dims"), Symbol::Kind::dimension);
    op_.attributes = declare(node.entries_at("attributes"), Symbol::Kind::number);
    op_.weights = declare(node.entries_at("weights"), Symbol::Kind::opaque);
    op_.tensors = declare(node.entries_at("tensors"), Symbol::Kind::opaque);
    if (node.entries_at("weights").size() > kMaxWeights) {
      node.at("weights").reject("an operation has at most ", kMaxWeights, " weights");
    }
    for_each_slot(op_.dims, [&](size_t slot) { parse_dim(slot); });
    for_each_slot(op_.attributes, [&](size_t slot) { parse_attribute_type(slot); });
    for_each_slot(op_.attributes, [&](size_t slot) { parse_attribute_values(slot); });
    for_each_slot(op_.weights, [&](size_t slot) { parse_weights(*nodes_[slot], op_.parameters[slot]); });
    for_each_slot(op_.tensors, [&](size_t slot) { parse_tensor(*nodes_[slot], op_.parameters[slot]); });
    for (size_t slot = 0; slot < nodes_.size(); ++slot) {
      if (holds(op_.dims, slot)) continue;
      op_.parameters[slot].description = nodes_[slot]->text_at("description");
      op_.parameters[slot].optional = nodes_[slot]->boolean_or("optional", false);
    }
    for (const Node& rule : node.items_at("rules")) {
      rule.allow_keys({"check", "message"});
      op_.rules.push_back({Expression(rule.at("check"), op_.scope), rule.at("message").text()});
    }
  }

 private:
  Mask declare(std::span<const Node> entries, Symbol::Kind kind) {
    Mask slots = 0;
    for (const Node& entry : entries) {
      const std::string& name = entry.key;
      const auto reject = [&](const std::string& cause) { throw ManifestError(entry.key_place, cause); };
      if (name.find_first_of(".-") != std::string::npos || (name[0] >= '0' && name[0] <= '9')) {
        reject(cat(quote(name), " is not an identifier"));
      }
      if (op_.find(name.c_str())) reject(cat(quote(name), " is declared twice in ", op_.name));
      if (nodes_.size() == kMaxNames) reject(cat("an operation has at most ", kMaxNames, " names"));
      slots |= bit(nodes_.size());
      op_.slots_by_initial[Operation::initial(name.c_str())] |= bit(nodes_.size());
      op_.parameters.emplace_back().name = name;
      op_.scope.push_back({name, kind, {}});
      nodes_.push_back(&entry);
    }
    return slots;
  }

  [[nodiscard]] Mask attributes_of(Type type) const {
    Mask slots = 0;
    for_each_slot(op_.attributes, [&](size_t slot) {
      if (op_.parameters[slot].attribute.type == type) slots |= bit(slot);
    });
    return slots;
  }

  [[nodiscard]] size_t refer(const Node& node, Mask among, std::string_view what) const {
    const auto slot = op_.find(node.name().c_str());
    if (!slot || !holds(among, *slot)) {
      node.reject(quote(node.scalar), " is not ", what, suggest_or_list(node.scalar, op_.names_of(among)));
    }
    return *slot;
  }

  void parse_dim(size_t slot) {
    const auto kind = static_cast<DimKind>(nodes_[slot]->choice(kDimKinds));
    op_.parameters[slot].dim_kind = kind;
    if (kind != DimKind::free) op_.planned |= bit(slot);
    if (kind == DimKind::bound) op_.bounded |= bit(slot);
  }

  void parse_attribute_type(size_t slot) {
    const Node& node = *nodes_[slot];
    node.allow_keys({"type", "values", "default", "optional", "min", "max", "at", "tensor", "description"});
    Attribute& attribute = op_.parameters[slot].attribute;
    const Type type = attribute.type = static_cast<Type>(node.at("type").choice(kTypes));
    const bool is_word = type == Type::choice || type == Type::dtype || type == Type::format;
    const auto forbid = [&](std::string_view key, bool forbidden) {
      if (forbidden && node.find(key) != nullptr) {
        node.at(key).reject("an attribute of type ", node.at("type").scalar, " takes no ", quote(key));
      }
    };
    forbid("values", !is_word);
    forbid("tensor", is_word);
    for (const char* key : {"min", "max"}) forbid(key, is_word || type == Type::boolean);

    const bool has_tensor = node.find("tensor") != nullptr;
    attribute.at_run = node.find("at") == nullptr ? has_tensor : node.choice_at("at", kTimes) == 1;
    if (attribute.at_run && is_word) node.at("at").reject("only a number can change at each run");
    if (!attribute.at_run && has_tensor)
      node.at("at").reject("an attribute with a tensor is given at each run");
    if (!attribute.at_run) op_.planned |= bit(slot);

    Symbol& symbol = op_.scope[slot];
    if (type == Type::real) symbol.kind = Symbol::Kind::opaque;
    if (!is_word) return;
    symbol.kind = type == Type::dtype ? Symbol::Kind::dtype : Symbol::Kind::word;
    symbol.words = node.names_at("values");
    if (type == Type::format) return declare_block_fields(slot);
    if (symbol.words.empty()) node.reject(quote(node.key), " needs the key \"values\", with at least one");
    if (type == Type::dtype) parse_dtypes(node.at("values"));
    if (type == Type::dtype && dtype_named(node.key) != 0)
      node.reject(quote(node.key), " is a dtype's own name");
  }

  void declare_block_fields(size_t slot) {
    Parameter& parameter = op_.parameters[slot];
    if (op_.scope.size() + kBlockFields.size() > kMaxSlots) {
      nodes_[slot]->reject("too many formats: names plus three for each format may come to ", kMaxSlots);
    }
    if (parameter.name == "format") op_.format_slot = slot;
    parameter.attribute.block_slots = op_.scope.size();
    for (const char* field : kBlockFields) {
      op_.planned |= bit(op_.scope.size());
      op_.scope.push_back({parameter.name + field, Symbol::Kind::number, {}});
    }
  }

  void parse_attribute_values(size_t slot) {
    const Node& node = *nodes_[slot];
    Attribute& attribute = op_.parameters[slot].attribute;
    if (const Node* min = node.find("min")) attribute.min = parse_number(*min, attribute.type);
    if (const Node* max = node.find("max")) attribute.max = parse_number(*max, attribute.type);
    if (less(attribute.max, attribute.min)) node.at("max").reject("max is below min");
    if (const Node* tensor = node.find("tensor")) {
      tensor->allow_keys({"dtype", "shape"});
      if (tensor->at("dtype").kind != Node::Kind::scalar) tensor->at("dtype").reject("give one dtype");
      op_.parameters[slot].forms.push_back(parse_form(*tensor, *tensor));
    }
    if (const Node* fallback = node.find("default")) {
      if (node.boolean_or("optional", false)) fallback->reject("an optional attribute has no default");
      parse_default(*fallback, slot);
    }
  }

  void parse_default(const Node& node, size_t slot) {
    Attribute& attribute = op_.parameters[slot].attribute;
    if (attribute.type == Type::integer || attribute.type == Type::real || attribute.type == Type::boolean) {
      attribute.default_number = parse_number(node, attribute.type);
      if (less(attribute.default_number, attribute.min) || less(attribute.max, attribute.default_number)) {
        node.reject("the default is outside min and max");
      }
      return;
    }
    const std::string& word = attribute.default_word = node.name();
    const Names& words = op_.scope[slot].words;
    if (attribute.type == Type::format || std::ranges::count(words, word) != 0) return;
    if (attribute.type == Type::choice || !op_.find(word.c_str())) {
      node.reject("the default ", quote(word), " is not among the values", suggest_or_list(word, words));
    }
    // Only an earlier one, so that defaults cannot form a circle.
    attribute.default_slot =
        refer(node, attributes_of(Type::dtype) & (bit(slot) - 1), "an earlier dtype attribute");
  }

  [[nodiscard]] Form parse_form(const Node& node, const Node& owner) const {
    Form form;
    const Node& dtype = node.find("dtype") != nullptr ? node.at("dtype") : owner.at("dtype");
    if (dtype.kind == Node::Kind::scalar && dtype_named(dtype.scalar) == 0 &&
        op_.find(dtype.name().c_str())) {
      form.dtype_slot = refer(dtype, attributes_of(Type::dtype), "a dtype attribute");
    } else {
      form.dtypes = parse_dtypes(dtype);
    }
    form.shape = parse_shape(node.at("shape"), op_.scope, QC_MAX_RANK);
    if (const Node* when = node.find("when")) form.when.emplace(*when, op_.scope);
    return form;
  }

  void parse_weights(const Node& node, Parameter& weights) const {
    node.allow_keys({"format", "shape", "layout", "access", "optional", "planes", "description"});
    weights.format_slot = refer(node.at("format"), attributes_of(Type::format), "a format attribute");
    Shape& shape = weights.forms.emplace_back().shape;
    shape = parse_shape(node.at("shape"), op_.scope, 3);
    if (shape.size() < 2) node.at("shape").reject("weights are [rows, columns] or [experts, rows, columns]");
    weights.layout = static_cast<WeightsLayout>(node.choice_at("layout", kWeightsLayouts));
    weights.access = static_cast<Access>(node.choice_at("access", kAccesses));
    weights.planes = node.boolean_or("planes", true);
  }

  void parse_tensor(const Node& node, Parameter& tensor) const {
    node.allow_keys({"dtype", "shape", "forms", "access", "optional", "strides", "may_alias", "fill", "limit",
                     "compare", "if_bad", "description"});
    for (const Node& form : node.items_at("forms")) {
      form.allow_keys({"dtype", "shape", "when"});
      if (node.find("shape") != nullptr) node.at("shape").reject("give either shape or forms, not both");
      tensor.forms.push_back(parse_form(form, node));
    }
    if (tensor.forms.empty()) tensor.forms.push_back(parse_form(node, node));
    tensor.access = static_cast<Access>(node.choice_at("access", kAccesses));
    tensor.strides = static_cast<Strides>(node.choice_at("strides", kStrides));
    for (const Node& other : node.items_at("may_alias")) {
      if (tensor.access == Access::in) other.reject("may_alias belongs on the output");
      tensor.may_alias |= bit(refer(other, op_.tensors, "a tensor"));
    }
    tensor.hints.fill = kFills[node.choice_at("fill", kFills)];
    tensor.hints.compare = kComparisons[node.choice_at("compare", kComparisons)];
    if (const Node* effect = node.find("if_bad"))
      tensor.hints.if_bad = kEffectsOfBadData[effect->choice(kEffectsOfBadData)];
    if (const Node* limit = node.find("limit")) tensor.hints.limit.emplace(*limit, op_.scope);
  }

  Operation& op_;
  std::vector<const Node*> nodes_;  // by slot
};

}  // namespace

Names Operation::names_of(Mask slots) const {
  Names names;
  for (size_t slot = 0; slot < scope.size(); ++slot) {
    if (holds(slots, slot)) names.push_back(scope[slot].name);
  }
  return names;
}

std::vector<qc_dtype> parse_dtypes(const Node& node) {
  std::array<const char*, kDtypes.size() - 1> names{};
  for (size_t i = 0; i < names.size(); ++i) names[i] = kDtypes[i + 1].name;
  std::vector<qc_dtype> dtypes;
  for (const Node& item : node.items()) dtypes.push_back(static_cast<qc_dtype>(item.choice(names) + 1));
  if (node.distinct_names().empty()) node.reject("give at least one dtype");
  return dtypes;
}

Operation parse_operation(const Node& node, const std::string& plugin_family) {
  node.allow_keys({"description", "family", "aliases", "contract_keys", "dims", "attributes", "tensors",
                   "weights", "rules"});
  Operation operation;
  operation.name = node.key;
  operation.place = node.key_place;
  operation.description = node.at("description").text();
  operation.family = node.find("family") != nullptr ? node.at("family").name() : plugin_family;
  operation.aliases = node.names_at("aliases");
  operation.contract_keys = node.names_at("contract_keys");
  OperationParser(operation).parse(node);
  return operation;
}

}  // namespace qc::registry
