// template-probe: lets tests compare rendering with Jinja's. Each line of standard input is an object with a
// "template", its "variables" and the time "now". The answer has the "text" or an "error".
#include <iostream>

#include "base/error.h"
#include "base/json.h"
#include "text/template/template.h"

namespace {

keel::Json answer(const keel::Json& request) try {
  const auto parsed = keel::Template::parse(request.at("template").get_ref<const std::string&>(), "template");
  return {{"text", parsed.render(request.at("variables"), request.at("now"))}};
} catch (const keel::InputError& error) {
  return {{"error", error.what()}};
}

}  // namespace

int main() try {
  std::ios::sync_with_stdio(false);
  for (std::string line; std::getline(std::cin, line);) {
    keel::print_json(answer(keel::parse_json(line, "standard input")));
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return keel::exit_status(error);
}
