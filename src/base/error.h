// The ways a command can end badly, each with its exit status.
#pragma once

#include <fmt/format.h>

#include <cerrno>
#include <cstring>
#include <stdexcept>
#include <utility>

namespace keel {

inline constexpr int kExitFailure = 1;
inline constexpr int kExitBadInput = 2;
inline constexpr int kExitStopped = 75;

// Bad usage or input, found before anything but caches changed. The message names the place, the value, the
// rule and the way out.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The work stopped cleanly on request, and the same command continues it.
class Stopped : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Throws InputError.
template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw InputError(fmt::format(format, std::forward<Args>(args)...));
}

// Throws for a failure that is not the user's input.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw std::runtime_error(fmt::format(format, std::forward<Args>(args)...));
}

// Like fail, with the text of errno appended.
template <class... Args>
[[noreturn]] void fail_system(fmt::format_string<Args...> format, Args&&... args) {
  const int code = errno;
  fail("{}: {}", fmt::format(format, std::forward<Args>(args)...), std::strerror(code));
}

// The exit status that stands for `error`.
inline int exit_status(const std::exception& error) {
  if (dynamic_cast<const InputError*>(&error) != nullptr) return kExitBadInput;
  if (dynamic_cast<const Stopped*>(&error) != nullptr) return kExitStopped;
  return kExitFailure;
}

}  // namespace keel
