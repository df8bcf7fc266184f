// Any template is refused, or renders a dialogue as UTF-8.
#include <cstdlib>

#include "base/encoding.h"
#include "base/json.h"
#include "support/fuzzer.h"
#include "text/template/template.h"

void keel::fuzz(std::string_view input) {
  static const Json kVariables = parse_json(R"({
    "messages": [
      {"role": "system", "content": " Grüezi ΟΔΟΣ 😀\n"},
      {"role": "user", "content": [{"type": "text", "text": "a,b"}]},
      {"role": "assistant", "tool_calls": [{"name": "f", "arguments": {"x": 1.5, "y": null, "z": -3}}]}],
    "tools": null, "add_generation_prompt": true, "eos_token": "</s>"})",
                                            "variables");
  const std::string text = Template::parse(input, "input").render(kVariables, 0);
  if (find_invalid_utf8(text) != std::string::npos) std::abort();
}
