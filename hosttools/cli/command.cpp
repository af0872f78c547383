#include "cli/command.hpp"

#include <boost/program_options/errors.hpp>
#include <boost/program_options/options_description.hpp>
#include <boost/program_options/parsers.hpp>
#include <boost/program_options/value_semantic.hpp>
#include <charconv>

#include "cli/table.hpp"

namespace qc::cli {
namespace {

namespace po = boost::program_options;

std::vector<Option> options_with_help(const Command& command) {
  std::vector<Option> options = command.options;
  options.push_back({"help", nullptr, "Show this help", 'h'});
  return options;
}

std::vector<po::option> tokenize(const std::vector<Option>& options, const std::vector<std::string>& words) {
  po::options_description known;
  std::vector<std::string> spellings;
  for (const Option& option : options) {
    const std::string names = option.name + (option.letter != 0 ? std::string{',', option.letter} : "");
    if (option.value != nullptr && option.value[0] == '[') {
      known.add_options()(names.c_str(), po::value<std::string>()->implicit_value(""));
    } else {
      known.add_options()(names.c_str(), new po::untyped_value(option.value == nullptr));
    }
    spellings.push_back(std::string("--") + option.name);
  }
  // With abbreviations, each new option could break someone's script.
  const int style = po::command_line_style::unix_style & ~po::command_line_style::allow_guessing;
  try {
    return po::command_line_parser(words).options(known).style(style).run().options;
  } catch (const po::unknown_option& error) {
    const std::string word = error.get_option_name();
    throw UsageError(unknown_name("option", word.substr(0, word.find('=')), spellings));
  } catch (const po::error& error) {
    throw UsageError(error.what());
  }
}

void check_operands(const Command& command, const std::vector<std::string>& given) {
  const auto& wanted = command.operands;
  if (given.size() < wanted.size() && wanted[given.size()][0] != '[') {
    throw UsageError(std::string(wanted[given.size()]) + " is missing");
  }
  if (given.size() > wanted.size() &&
      (wanted.empty() || !std::string_view(wanted.back()).ends_with("...]"))) {
    throw UsageError("unexpected argument " + quote(given[wanted.size()]));
  }
}

}  // namespace

Arguments::Arguments(const Command& command, const std::vector<std::string>& words) {
  if (command.forwards_arguments) {
    operands_ = words;
    return;
  }
  for (const po::option& token : tokenize(options_with_help(command), words)) {
    const std::string value = token.value.empty() ? "" : token.value.front();
    if (value.starts_with("--") && token.original_tokens.size() > 1) {
      throw UsageError("--" + token.string_key + " needs a value, not the option " + quote(value));
    }
    (token.string_key.empty() ? operands_ : values_[token.string_key]).push_back(value);
  }
  if (has("help")) return;
  for (const Option& option : command.options) {
    if (!option.repeatable && all(option.name).size() > 1) {
      throw UsageError(std::string("--") + option.name + " is given more than once");
    }
  }
  check_operands(command, operands_);
}

std::vector<std::string> Arguments::all(const std::string& option) const {
  return has(option) ? values_.at(option) : std::vector<std::string>{};
}

std::optional<std::string> Arguments::text(const std::string& option) const {
  return has(option) ? std::optional(values_.at(option).front()) : std::nullopt;
}

std::string Arguments::required(const std::string& option) const {
  if (!has(option)) throw UsageError("--" + option + " is required");
  return values_.at(option).front();
}

int64_t Arguments::count(const std::string& option, int64_t least, std::optional<int64_t> fallback) const {
  return fallback && !has(option) ? *fallback : parse_integer(required(option), "--" + option, least);
}

int64_t parse_integer(const std::string& text, const std::string& what, int64_t least) {
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error == std::errc() && end == text.data() + text.size() && number >= least) return number;
  const std::string bound = least == INT64_MIN ? "" : " of at least " + std::to_string(least);
  throw UsageError(what + " takes a 64-bit integer" + bound + ", not " + quote(text));
}

std::string help_text(const Command& command) {
  Table options;
  for (const Option& option : options_with_help(command)) {
    const std::string letter = option.letter != 0 ? std::string{'-', option.letter, ',', ' '} : "    ";
    const std::string value = option.value != nullptr ? std::string(" ") + option.value : "";
    options.add({letter + "--" + option.name + value, option.help});
  }
  std::string text = std::string(command.summary) + ".\n\nUsage: quixi " + command.name + " " +
                     command.usage + "\n\nOptions:\n" + options.text("  ") + "\nExamples:\n";
  for (const char* example : command.examples) text += std::string("  ") + example + "\n";
  return text;
}

}  // namespace qc::cli
