#pragma once

#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

namespace qc::cli {

// One line on standard error with the current step and the seconds gone by, erased at the end. It shows
// only on a terminal. A thread keeps it moving, because a step may be one long call into a plugin.
class Progress {
 public:
  Progress();
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  // Names what the following steps work on.
  void begin_item(size_t index, size_t count, const std::string& name);
  // Adds a bar, filled to that fraction.
  void set_done(double fraction);
  void step(const std::string& doing);

 private:
  void draw();

  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::mutex mutex_;
  std::condition_variable wake_;
  bool finished_ = false;
  std::string bar_;
  std::string item_;
  std::string step_;
  std::thread ticker_;
};

}  // namespace qc::cli
