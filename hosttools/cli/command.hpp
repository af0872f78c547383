// How a command declares its arguments, and reads them.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace qc::cli {

inline constexpr int kSuccess = 0;
inline constexpr int kFailure = 1;
inline constexpr int kBadUsage = 2;

// Thrown for a wrong command line, and Failure for anything else.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};
struct Failure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Option {
  const char* name;
  const char* value;  // Its name in the help, in brackets if it may be left out; null for a switch.
  const char* help;
  char letter = 0;
  bool repeatable = false;
};

inline constexpr Option kJsonOption{"json", nullptr, "Print the result as JSON"};
inline constexpr Option kDeviceOption{"device", "DEVICE",
                                      "cpu, cuda or cuda:N (default: the GPU if there is one)"};

class Arguments;

struct Command {
  const char* name;
  const char* summary;
  const char* usage;
  std::vector<const char*> operands;  // "FILE" is required, "[FILE]" optional and "[DIR...]" any number.
  std::vector<Option> options;
  std::vector<const char*> examples;
  int (*run)(const Arguments&);
  bool forwards_arguments = false;  // Everything is an operand, --help included.
};

class Arguments {
 public:
  Arguments(const Command& command, const std::vector<std::string>& words);

  [[nodiscard]] const std::vector<std::string>& operands() const { return operands_; }
  [[nodiscard]] bool has(const std::string& option) const { return values_.contains(option); }
  [[nodiscard]] std::vector<std::string> all(const std::string& option) const;
  [[nodiscard]] std::optional<std::string> text(const std::string& option) const;
  [[nodiscard]] std::string required(const std::string& option) const;
  // Required, unless there is a fallback.
  [[nodiscard]] int64_t count(const std::string& option, int64_t least,
                              std::optional<int64_t> fallback = {}) const;

 private:
  std::vector<std::string> operands_;
  std::map<std::string, std::vector<std::string>> values_;
};

// `what` names the argument in the UsageError.
int64_t parse_integer(const std::string& text, const std::string& what, int64_t least = INT64_MIN);

std::string help_text(const Command& command);

Command list_command();
Command info_command();
Command explain_command();
Command doctor_command();
Command coverage_command();
Command inspect_command();
Command run_command();
Command pack_command();
Command unpack_command();
Command matmul_command();
Command quantize_command();
Command import_command();
Command compare_command();
Command generate_command();
Command new_format_command();
Command verify_command();
Command bench_command();

}  // namespace qc::cli
