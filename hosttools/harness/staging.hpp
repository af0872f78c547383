// All the memory of one call, guarded, and the arguments that point to it.
#pragma once

#include "common/stream.hpp"
#include "harness/guarded.hpp"

#include <deque>

namespace qc::harness {

// The dense contents of each operand; empty for inputs.
using Results = std::vector<host::Bytes>;

// Arguments for operands whose memory is at these views.
class Arguments {
 public:
  Arguments(const Operands& operands, std::vector<Tensor> views);
  Arguments(const Arguments&) = delete;
  Arguments& operator=(const Arguments&) = delete;

  [[nodiscard]] const std::vector<Arg>& list() const { return list_; }

 private:
  std::vector<Tensor> views_;
  std::deque<Weights> weights_;
  std::deque<std::vector<qc_arg>> planes_;
  std::vector<Arg> list_;
};

class Staging {
 public:
  // The operands must outlive it. With `lender` it uses that one's inputs, and has only its own outputs.
  Staging(Pool& pool, Device device, const Operands& operands, Placement placement, uint64_t workspace_bytes,
          const Staging* lender = nullptr);

  // Writes inputs of the same shapes, poisons the outputs and dirties the workspace.
  void load(const Operands& operands, uint8_t poison);
  // The same without the inputs, and leaving in the workspace what the last run left there.
  void reset_outputs(const Operands& operands, uint8_t poison);

  void run(const Plan& plan, const Case& call, const host::Stream& stream, uint32_t flags) const;
  // Waits for the run. A CPU kernel's error is passed over if `expects_fault`, or if it sets the status word.
  void run_on_bad_data(const Plan& plan, const Case& call, const host::Stream& stream, bool has_status_word,
                       bool expects_fault) const;

  // Synchronise the stream first. Stray writes and reported faults are findings.
  Results collect(std::vector<std::string>& findings, bool allows_faults = false) const;
  [[nodiscard]] uint32_t faults() const;

 private:
  void launch(const Plan& plan, const Case& call, const host::Stream& stream, uint32_t flags,
              void* status) const;

  std::vector<std::shared_ptr<Guarded>> operands_;
  std::optional<Arguments> arguments_;
  Guarded workspace_;
  Guarded status_;
};

}  // namespace qc::harness
