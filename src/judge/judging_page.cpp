#include "judge/judging_page.h"

#include <map>

#include "base/json.h"
#include "base/strings.h"
#include "charts/html_page.h"

namespace keel {
namespace {

// Inside a script element only "<" can start markup, and in JSON it occurs only within strings.
std::string inert(const Json& data) {
  std::string text;
  for (const char c : json_line(data))
    text += c == '<' ? std::string_view("\\u003c") : std::string_view(&c, 1);
  return text;
}

}  // namespace

std::string judging_page(const Comparison& comparison, const std::string& question) {
  const std::map<std::string_view, std::string_view> parts = {
#include "page_parts.inc"
  };
  Json items = Json::array();
  for (const AnswerPair& pair : comparison.pairs) {
    // A habit such as a leading space would give a system away.
    items.push_back({{"language", pair.language},
                     {"prompt", trimmed(pair.prompt)},
                     {"first", trimmed(pair.answers[pair.first])},
                     {"second", trimmed(pair.answers[1 - pair.first])}});
  }
  const Json data = {{"comparison", comparison.id}, {"question", question}, {"items", std::move(items)}};
  return fmt::format(fmt::runtime(parts.at("markup")), fmt::arg("nonce", comparison.id),
                     fmt::arg("common_style", page_style()), fmt::arg("style", parts.at("style")),
                     fmt::arg("data", inert(data)), fmt::arg("script", parts.at("script")));
}

}  // namespace keel
