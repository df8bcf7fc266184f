// The limits that a template is held to, and how it is refused.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

namespace keel::jinja {

inline constexpr size_t kMaxSourceBytes = size_t{1} << 20;
inline constexpr int kMaxNesting = 100;          // of blocks and brackets
inline constexpr int kMaxExpressionDepth = 500;  // each operator of a chain is a level
inline constexpr int kMaxMacroDepth = 128;
inline constexpr int kMaxDepth = 2000;  // of all recursion while rendering, which bounds the stack
inline constexpr int64_t kMaxSteps = 50'000'000;
inline constexpr size_t kMaxTextBytes = size_t{64} << 20;
inline constexpr size_t kMaxItems = 1'000'000;
inline constexpr int64_t kMaxRange = 100'000;  // that of Jinja's sandbox
inline constexpr size_t kMaxMemoryBytes = size_t{512} << 20;

// Template turns it into an InputError.
struct TemplateError {
  std::string message;
  int line = 0;  // 0 stands for the line being rendered
};

// Throws a TemplateError whose message is the parts joined, each cut to a readable length.
[[noreturn]] void raise_error(std::initializer_list<std::string_view> parts, int line = 0);

}  // namespace keel::jinja
