#include "text/template/template_error.h"

#include "text/template/values/characters.h"

namespace keel::jinja {

void raise_error(std::initializer_list<std::string_view> parts, int line) {
  constexpr size_t kLongestPart = 600;
  std::string message;
  for (const std::string_view part : parts) {
    const size_t end = skip_characters(part, 0, kLongestPart);
    message += part.substr(0, end);
    if (end < part.size()) message += "...";
  }
  throw TemplateError{std::move(message), line};
}

}  // namespace keel::jinja
