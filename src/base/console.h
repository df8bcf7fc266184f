// What a person sees on standard error while work goes on: notes, warnings and progress.
#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>

#include "base/units.h"

namespace keel {

// Prints a line above any progress bar. Safe from several threads.
void print_note(std::string_view line);

// From now on, notes are also added to the end of this file.
void copy_notes_to(const std::string& file);

template <class... Args>
void note(fmt::format_string<Args...> format, Args&&... args) {
  print_note(fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
void warn(fmt::format_string<Args...> format, Args&&... args) {
  print_note("warning: " + fmt::format(format, std::forward<Args>(args)...));
}

// Replaces control characters other than line ends and tabs, so that users' text cannot drive the terminal.
std::string printable(std::string_view text);
// The same, with spaces for line ends and tabs.
std::string printable_line(std::string_view text);

// A bar on a terminal, erased when this object ends. Elsewhere, a plain line every `plain_seconds`.
class Progress {
 public:
  explicit Progress(std::string label, double plain_seconds = 10);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  // `share` runs from 0 to 1. With `always`, the update is shown however recent the last one was.
  void update(double share, std::string_view detail, bool always = false);

 private:
  std::string label_;
  double plain_seconds_;
  Stopwatch since_shown_;
};

}  // namespace keel
