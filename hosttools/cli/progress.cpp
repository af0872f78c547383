#include "cli/progress.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <iostream>

#include "cli/table.hpp"

namespace qc::cli {
namespace {

constexpr const char* kEraseLine = "\r\x1b[K";

size_t terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 20 ? size.ws_col : 80;
}

}  // namespace

Progress::Progress() {
  const char* terminal = std::getenv("TERM");
  if (isatty(STDERR_FILENO) == 0 || (terminal != nullptr && std::string_view(terminal) == "dumb")) return;
  ticker_ = std::thread([this] {
    std::unique_lock lock(mutex_);
    while (!wake_.wait_for(lock, std::chrono::seconds(1), [this] { return finished_; })) draw();
  });
}

Progress::~Progress() {
  if (!ticker_.joinable()) return;
  {
    const std::lock_guard lock(mutex_);
    finished_ = true;
  }
  wake_.notify_one();
  ticker_.join();
  std::cerr << kEraseLine;
}

void Progress::begin_item(size_t index, size_t count, const std::string& name) {
  const std::lock_guard lock(mutex_);
  item_ = " [" + std::to_string(index + 1) + "/" + std::to_string(count) + "] " + name;
}

void Progress::set_done(double fraction) {
  constexpr size_t kWidth = 20;
  const auto filled = static_cast<size_t>(fraction * kWidth);
  const std::lock_guard lock(mutex_);
  bar_ = "[" + std::string(filled, '#') + std::string(kWidth - filled, '.') + "] " +
         fixed(fraction * 100, 0) + "%  ";
}

void Progress::step(const std::string& doing) {
  if (!ticker_.joinable()) return;
  const std::lock_guard lock(mutex_);
  step_ = doing;
  draw();
}

void Progress::draw() {
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_;
  // A line that wraps could not be erased.
  std::cerr << kEraseLine + printable(bar_ + fixed(elapsed.count(), 0) + " s  " + step_ + item_,
                                      terminal_columns() - 5);
}

}  // namespace qc::cli
