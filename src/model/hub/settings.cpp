#include "model/hub/settings.h"

#include <algorithm>
#include <cstdlib>

#include "base/encoding.h"
#include "base/error.h"
#include "base/file.h"
#include "base/strings.h"
#include "base/system.h"

namespace keel {
namespace {

bool is_switched_on(const char* variable) {
  const std::string value = lower_case(environment(variable).value_or(""));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

double timeout_seconds(const char* variable) {
  const std::string text = environment(variable).value_or("10");
  char* end = nullptr;
  const double seconds = std::strtod(text.c_str(), &end);
  if (*end == '\0' && seconds > 0) return seconds;
  refuse("{} = \"{}\" is not a positive number of seconds; correct it or unset it", variable, text);
}

Path hub_home() {
  if (const auto home = environment("HF_HOME")) return expand_home(*home);
  return user_cache_folder() / "huggingface";
}

Path hub_cache() {
  for (const char* variable : {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}) {
    if (const auto folder = environment(variable)) return expand_home(*folder);
  }
  return hub_home() / "hub";
}

std::string hub_endpoint() {
  std::string endpoint = environment("HF_ENDPOINT").value_or("https://huggingface.co");
  endpoint.erase(endpoint.find_last_not_of('/') + 1);
  if (!endpoint.starts_with("https://") && !endpoint.starts_with("http://")) {
    refuse("HF_ENDPOINT is not an address that starts with https:// or http://; correct it or unset it");
  }
  return endpoint;
}

std::optional<HubToken> clean_token(std::string_view text, const std::string& source) {
  text = trimmed(text);
  if (text.empty()) return std::nullopt;
  if (!std::ranges::all_of(text, [](char c) { return c > ' ' && c <= '~'; })) {
    refuse("{}: a token is one word in ASCII, and this is not; put only the token there", source);
  }
  return HubToken{.value = std::string(text), .source = source};
}

}  // namespace

HubSettings hub_settings() {
  return {.cache = fs::absolute(hub_cache()).lexically_normal(),
          .endpoint = hub_endpoint(),
          .answer_timeout_seconds = timeout_seconds("HF_HUB_ETAG_TIMEOUT"),
          .download_timeout_seconds = timeout_seconds("HF_HUB_DOWNLOAD_TIMEOUT")};
}

std::optional<std::string> offline_variable() {
  const char* variable = environment("HF_HUB_OFFLINE") ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE";
  if (is_switched_on(variable)) return variable;
  return std::nullopt;
}

std::optional<HubToken> hub_token() {
  constexpr int64_t kLargestFileBytes = 1 << 14;
  if (is_switched_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return std::nullopt;
  for (const char* variable : {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}) {
    if (auto token = clean_token(environment(variable).value_or(""), variable)) return token;
  }
  const auto chosen = environment("HF_TOKEN_PATH");
  const Path file = chosen ? expand_home(*chosen) : hub_home() / "token";
  std::error_code ignored;
  if (!fs::exists(file, ignored)) return std::nullopt;
  std::string text = read_file(file, kLargestFileBytes);
  TextDecoder().decode(text, 0, /*is_last=*/true);  // decode_text() would show a part of the secret
  return clean_token(text, file);
}

Path expand_home(const std::string& path) {
  const auto home = environment("HOME");
  return home && (path == "~" || path.starts_with("~/")) ? *home + path.substr(1) : path;
}

}  // namespace keel
