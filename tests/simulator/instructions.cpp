#include "instructions.hpp"

#include <sstream>

namespace qc::sim {
namespace {

// The words of each statement.
std::vector<std::vector<std::string>> statements_of(std::string text) {
  std::replace_if(
      text.begin(), text.end(), [](char c) { return std::string_view("{}[],").find(c) != std::string::npos; },
      ' ');
  std::vector<std::vector<std::string>> statements;
  std::istringstream all(text);
  for (std::string statement; std::getline(all, statement, ';');) {
    std::istringstream stream(statement);
    std::vector<std::string> words;
    for (std::string word; stream >> word;) {
      if (!word.ends_with(':')) words.push_back(word);
    }
    if (!words.empty() && words[0] != ".reg") statements.push_back(words);
  }
  return statements;
}

Action find_action(const Opcode& opcode) {
  for (const char* hint : {"fence.", "prefetch.", "cp.async.bulk.prefetch", "createpolicy.",
                           "griddepcontrol.", "setmaxnreg.", "wgmma.fence"}) {
    if (opcode.is(hint)) return [](const Operands&) {};
  }
  for (const auto find : {find_arithmetic, find_copy_or_barrier, find_matrix_instruction}) {
    if (Action action = find(opcode)) return action;
  }
  fail("the simulator does not know " + opcode.text);
}

}  // namespace

// Of several statements one does the work. The others make or use its predicate.
Instruction::Instruction(std::string_view text) : action_([](const Operands&) {}) {
  auto statements = statements_of(std::string(text));
  if (statements.empty()) return;
  std::vector<std::string> words = statements[0];
  if (words[0].starts_with("setp")) {
    words = statements[1];
    std::replace(words.begin(), words.end(), statements[0][1], statements[0][2]);
  } else if (words[0].starts_with("elect")) {
    words = {words[0], statements[1][1]};
  } else if (words[0].starts_with("mov")) {
    words = {"prmt.b32", statements[1][1], words[3], "0", statements[1][2] == words[1] ? "0x1010" : "0x3232"};
  }
  action_ = find_action({words[0]});
  for (const std::string& word : words) {
    if (word[0] == '%') arguments_.push_back({false, std::stoll(word.substr(1))});
    if (word[0] == '-' || std::isdigit(word[0]) != 0)
      arguments_.push_back({true, std::stoll(word, nullptr, 0)});
  }
}

void Instruction::operator()(std::initializer_list<Operand> operands) const {
  action_(Operands(arguments_, operands.begin()));
}

}  // namespace qc::sim
