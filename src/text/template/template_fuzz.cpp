// Any template is refused, or renders a dialogue as UTF-8.
#include <cstdlib>

#include "base/encoding.h"
#include "base/error.h"
#include "base/json.h"
#include "text/template/template.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) try {
  static const keel::Json kVariables = keel::parse_json(R"({
    "messages": [
      {"role": "system", "content": " Grüezi ΟΔΟΣ 😀\n"},
      {"role": "user", "content": [{"type": "text", "text": "a,b"}]},
      {"role": "assistant", "tool_calls": [{"name": "f", "arguments": {"x": 1.5, "y": null, "z": -3}}]}],
    "tools": null, "add_generation_prompt": true, "eos_token": "</s>"})",
                                                        "variables");
  const std::string text =
      keel::Template::parse({reinterpret_cast<const char*>(data), size}, "input").render(kVariables, 0);
  if (keel::find_invalid_utf8(text) != std::string::npos) std::abort();
  return 0;
} catch (const keel::InputError&) {
  return 0;
}
