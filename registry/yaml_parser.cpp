// Builds the tree from parser events. yaml-cpp's own tree expands aliases and keeps repeated keys.
#include "registry/yaml.hpp"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <array>
#include <optional>
#include <set>
#include <sstream>

namespace qc::registry {
namespace {

Place place_of(const YAML::Mark& mark) { return {std::max(mark.line, 0) + 1, std::max(mark.column, 0) + 1}; }

// Drops a byte order mark and makes every line end in LF.
std::string normalise(std::string_view source) {
  if (source.size() > kMaxYamlBytes) {
    throw ManifestError({}, cat("the file is larger than the limit of ", kMaxYamlBytes, " bytes"));
  }
  if (source.starts_with("\xFF\xFE") || source.starts_with("\xFE\xFF")) {
    throw ManifestError({}, "the file is UTF-16 or UTF-32; save it as UTF-8");
  }
  if (source.starts_with("\xEF\xBB\xBF")) source.remove_prefix(3);
  std::string text;
  text.reserve(source.size());
  Place place;
  for (size_t i = 0; i < source.size(); ++i) {
    if (source.substr(i, 2) == "\r\n") continue;
    const char c = source[i] == '\r' ? '\n' : source[i];
    if (static_cast<unsigned char>(c) < ' ' && c != '\n' && c != '\t') {
      throw ManifestError(place, cat("the control character ", quote({&c, 1}), " is not UTF-8 text"));
    }
    text += c;
    place = c == '\n' ? Place{place.line + 1, 1} : Place{place.line, place.column + 1};
  }
  return text;
}

// yaml-cpp's messages seldom name these, and they are hard to see in an editor.
std::string likely_cause(std::string_view text) {
  constexpr std::array<std::pair<std::string_view, const char*>, 3> suspects{
      {{"\n\t", "is indented with a tab; use spaces"},
       {"\xC2\xA0", "has a no-break space; use a plain one"},
       {"```", "has a Markdown fence; remove it"}}};
  for (const auto& [pattern, cause] : suspects) {
    if (const size_t at = text.find(pattern); at != std::string_view::npos) {
      return cat("; line ", 1 + std::ranges::count(text.substr(0, at + 1), '\n'), " ", cause);
    }
  }
  return "";
}

class TreeBuilder : public YAML::EventHandler {
 public:
  explicit TreeBuilder(std::string_view text) : text_(text) {}

  Node take_root() { return root_ ? std::move(*root_) : Node{}; }

  void OnDocumentStart(const YAML::Mark& mark) override {
    // A closing "---" makes a second, empty document. A stray comma makes endless ones.
    if (++documents_ > 2) throw ManifestError(place_of(mark), "unexpected text after the document");
  }
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t /*anchor*/) override {
    if (documents_ == 1) attach(make(Node::Kind::null, mark, "?"));
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t /*anchor*/) override {
    throw ManifestError(place_of(mark), "aliases (*name) are not allowed; write the value out");
  }
  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t /*anchor*/,
                const std::string& value) override {
    Node node = make(Node::Kind::scalar, mark, tag);
    node.scalar = value;
    attach(std::move(node));
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t /*anchor*/,
                       YAML::EmitterStyle::value /*style*/) override {
    open(make(Node::Kind::list, mark, tag));
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t /*anchor*/,
                  YAML::EmitterStyle::value /*style*/) override {
    open(make(Node::Kind::map, mark, tag));
  }
  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override { close(); }

 private:
  struct Container {
    Node node;
    std::optional<Node> waiting_key;
    std::set<std::string> keys;
  };

  Node make(Node::Kind kind, const YAML::Mark& mark, const std::string& tag) {
    Node node;
    node.kind = kind;
    node.place = place_of(mark);
    if (documents_ > 1) node.reject("a manifest is one YAML document, but more follows here");
    if (++nodes_ > kMaxYamlNodes) node.reject("the file holds more than ", kMaxYamlNodes, " values");
    // "! x" has the same tag as a quoted scalar, and would lose its negation in silence.
    const auto start = static_cast<size_t>(mark.pos);
    if ((tag != "?" && tag != "!") || (tag == "!" && start < text_.size() && text_[start] == '!')) {
      node.reject("YAML tags are not allowed; put an expression that starts with ! in double quotes");
    }
    if (!open_.empty()) {
      const Container& parent = open_.back();
      node.key = parent.waiting_key ? parent.waiting_key->scalar : parent.node.key;
      node.key_place = parent.waiting_key ? parent.waiting_key->place : node.place;
      // An empty value has the mark of whatever comes next.
      if (kind == Node::Kind::null) node.place = node.key_place;
    }
    return node;
  }

  void open(Node node) {
    if (open_.size() == kMaxYamlDepth) node.reject("the nesting is deeper than ", kMaxYamlDepth, " levels");
    open_.push_back({std::move(node), {}, {}});
  }

  void close() {
    Node node = std::move(open_.back().node);
    open_.pop_back();
    attach(std::move(node));
  }

  void attach(Node node) {
    if (open_.empty()) {
      root_ = std::move(node);
      return;
    }
    Container& parent = open_.back();
    if (parent.node.kind == Node::Kind::list || parent.waiting_key) {
      parent.node.children.push_back(std::move(node));
      parent.waiting_key.reset();
      return;
    }
    if (node.kind != Node::Kind::scalar) node.reject("a key must be a word");
    if (node.scalar.size() > kLongestKey) node.reject("the key ", quote(node.scalar), " is too long");
    if (!parent.keys.insert(node.scalar).second) node.reject("the key ", quote(node.scalar), " is repeated");
    parent.waiting_key = std::move(node);
  }

  static constexpr size_t kLongestKey = 128;  // every item of a list holds a copy of its key

  std::string_view text_;
  std::vector<Container> open_;
  std::optional<Node> root_;
  size_t documents_ = 0;
  size_t nodes_ = 0;
};

}  // namespace

Node parse_yaml(std::string_view source) {
  const std::string text = normalise(source);
  std::istringstream stream(text);
  TreeBuilder builder(text);
  try {
    YAML::Parser parser(stream);
    while (parser.HandleNextDocument(builder)) {
    }
  } catch (const YAML::Exception& error) {
    throw ManifestError(place_of(error.mark), "invalid YAML: " + error.msg + likely_cause(text));
  }
  return builder.take_root();
}

}  // namespace qc::registry
