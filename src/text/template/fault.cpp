#include "text/template/fault.h"

#include "text/template/values/characters.h"

namespace keel::jinja {

void fault(std::initializer_list<std::string_view> parts, int line) {
  constexpr size_t kLongestPart = 600;
  std::string message;
  for (const std::string_view part : parts) {
    const size_t end = skip_characters(part, 0, kLongestPart);
    message += part.substr(0, end);
    if (end < part.size()) message += "...";
  }
  throw Fault{std::move(message), line};
}

}  // namespace keel::jinja
