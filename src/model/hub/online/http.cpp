#include "model/hub/online/http.h"

#include <curl/curl.h>
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <exception>

#include "base/error.h"
#include "base/signals.h"
#include "base/strings.h"
#include "base/system.h"
#include "base/units.h"

namespace keel {
namespace {

// Linked, libcurl and the libraries it needs would add 5 ms to the start of every command.
void* open_curl() {
  for (const char* name : {KEEL_CURL_FOLDER "/libcurl.so.4", "libcurl.so.4"}) {
    if (void* library = dlopen(name, RTLD_NOW | RTLD_LOCAL)) return library;
  }
  throw HubUnreachable(fmt::format("libcurl cannot be loaded ({}); install it", dlerror()));
}

template <class Function>
Function* find_function(void* library, const char* name) {
  void* address = dlsym(library, name);
  if (address == nullptr) fail("libcurl has no function {}; install it again", name);
  return reinterpret_cast<Function*>(address);
}

struct Curl {
  void* library = open_curl();
#define KEEL_CURL_FUNCTION(name) \
  decltype(&curl_##name) name = find_function<decltype(curl_##name)>(library, "curl_" #name)
  KEEL_CURL_FUNCTION(easy_init);
  KEEL_CURL_FUNCTION(easy_cleanup);
  KEEL_CURL_FUNCTION(easy_reset);
  KEEL_CURL_FUNCTION(easy_setopt);
  KEEL_CURL_FUNCTION(easy_perform);
  KEEL_CURL_FUNCTION(easy_getinfo);
  KEEL_CURL_FUNCTION(easy_strerror);
#undef KEEL_CURL_FUNCTION
};

const Curl& curl() {
  static const Curl functions;
  return functions;
}

template <class Value>
void set_option(CURL* handle, CURLoption option, Value value) {
  const CURLcode code = curl().easy_setopt(handle, option, value);
  if (code != CURLE_OK)
    fail("libcurl refuses option {}: {}", static_cast<int>(option), curl().easy_strerror(code));
}

// One request while libcurl works on it. An exception must not pass through libcurl, so it waits in `error`.
struct Exchange {
  const HttpRequest& request;
  HttpResponse response;
  Stopwatch silence;
  std::exception_ptr error;

  template <class Action>
  bool attempt(const Action& action) {
    try {
      action();
      return true;
    } catch (...) {
      error = std::current_exception();
      return false;
    }
  }

  void take_header(std::string_view line) {
    if (line.starts_with("HTTP/")) {
      response = {.status = static_cast<int>(
                      std::strtol(std::string(line.substr(line.find(' ') + 1)).c_str(), nullptr, 10))};
      return;
    }
    const size_t colon = line.find(':');
    const std::string_view value = trimmed(line.substr(colon + 1));
    if (colon != std::string_view::npos && !value.empty())
      response.headers[lower_case(line.substr(0, colon))] = value;
  }

  void take_body(std::string_view bytes) {
    if (response.status / 100 == 2) request.on_body(response, bytes);
  }

  void check_timeout() const {
    throw_if_stop_requested();
    if (silence.seconds() <= request.silence_seconds) return;
    throw TransientError(fmt::format("{} was silent for {}; check the network, or raise {}",
                                     url_origin(request.url), format_seconds(request.silence_seconds),
                                     request.on_body ? "HF_HUB_DOWNLOAD_TIMEOUT" : "HF_HUB_ETAG_TIMEOUT"));
  }
};

template <void (Exchange::*Take)(std::string_view)>
size_t on_bytes(char* bytes, size_t /*one*/, size_t count, void* context) {
  auto& exchange = *static_cast<Exchange*>(context);
  const bool taken = exchange.attempt([&] { (exchange.*Take)({bytes, count}); });
  exchange.silence = {};
  return taken ? count : 0;
}

int on_tick(void* context, curl_off_t /*unused*/, curl_off_t /*unused*/, curl_off_t /*unused*/,
            curl_off_t /*unused*/) {
  auto& exchange = *static_cast<Exchange*>(context);
  return exchange.attempt([&] { exchange.check_timeout(); }) ? 0 : 1;
}

void apply_environment(CURL* handle, const std::string& url) {
  if (const auto folder = environment("SSL_CERT_DIR")) set_option(handle, CURLOPT_CAPATH, folder->c_str());
  for (const char* variable : {"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"}) {
    if (const auto bundle = environment(variable)) {
      std::error_code ignored;
      set_option(handle, fs::is_directory(*bundle, ignored) ? CURLOPT_CAPATH : CURLOPT_CAINFO,
                 bundle->c_str());
      break;
    }
  }
  // libcurl reads all the proxy variables by itself, but this one only in lower case.
  if (const auto proxy = environment("HTTP_PROXY");
      proxy && !environment("http_proxy") && url.starts_with("http:")) {
    set_option(handle, CURLOPT_PROXY, proxy->c_str());
  }
}

[[noreturn]] void throw_failure(CURLcode code, const std::string& url, const char* detail) {
  const std::string message = fmt::format("{} cannot be reached ({})", url_origin(url),
                                          *detail != '\0' ? detail : curl().easy_strerror(code));
  if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
    throw HubUnreachable(message +
                         "; name the file of your site's certificate authorities in REQUESTS_CA_BUNDLE, "
                         "CURL_CA_BUNDLE or SSL_CERT_FILE, of which the first that is set counts");
  }
  throw TransientError(message + "; check the network, https_proxy and HF_ENDPOINT");
}

}  // namespace

std::string HttpResponse::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

HttpClient::HttpClient() : handle_(curl().easy_init(), curl().easy_cleanup) {
  if (!handle_) fail("libcurl cannot start");
}

HttpResponse HttpClient::send(const HttpRequest& request) {
  constexpr double kLongestConnectSeconds = 30;
  if (!request.url.starts_with("https://") && !request.url.starts_with("http://")) {
    throw HubUnreachable("the hub redirects to an address that is not HTTP; check HF_ENDPOINT");
  }
  CURL* handle = handle_.get();
  Exchange exchange{.request = request};
  std::array<char, CURL_ERROR_SIZE> detail{};
  const auto set = [&](CURLoption option, auto value) { set_option(handle, option, value); };
  set(CURLOPT_URL, request.url.c_str());
  set(CURLOPT_USERAGENT, "keel/" KEEL_VERSION);
  set(CURLOPT_NOBODY, request.on_body ? 0L : 1L);
  if (request.offset > 0) set(CURLOPT_RANGE, fmt::format("{}-", request.offset).c_str());
  if (!request.bearer_token.empty()) {
    set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    set(CURLOPT_XOAUTH2_BEARER, request.bearer_token.c_str());
  }
  set(CURLOPT_CONNECTTIMEOUT_MS,
      static_cast<long>(1000 * std::min(request.silence_seconds, kLongestConnectSeconds)));
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_BUFFERSIZE, 1L << 19);
  set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  set(CURLOPT_ERRORBUFFER, detail.data());
  set(CURLOPT_HEADERFUNCTION, &on_bytes<&Exchange::take_header>);
  set(CURLOPT_WRITEFUNCTION, &on_bytes<&Exchange::take_body>);
  set(CURLOPT_XFERINFOFUNCTION, &on_tick);
  for (const CURLoption option : {CURLOPT_HEADERDATA, CURLOPT_WRITEDATA, CURLOPT_XFERINFODATA})
    set(option, &exchange);
  set(CURLOPT_NOPROGRESS, 0L);
  apply_environment(handle, request.url);

  const CURLcode code = curl().easy_perform(handle);
  const char* redirect = nullptr;
  curl().easy_getinfo(handle, CURLINFO_REDIRECT_URL, &redirect);
  if (redirect != nullptr) exchange.response.redirect = redirect;
  // Forgets the token and the addresses of this call's variables, and keeps the connections.
  curl().easy_reset(handle);
  if (exchange.error) std::rethrow_exception(exchange.error);
  if (code != CURLE_OK) throw_failure(code, request.url, detail.data());
  return std::move(exchange.response);
}

std::string url_origin(std::string_view url) {
  const size_t start = url.find("://");
  if (start == std::string_view::npos) return {};
  std::string_view authority = url.substr(start + 3);
  authority = authority.substr(0, authority.find_first_of("/?#"));
  return fmt::format("{}{}", url.substr(0, start + 3), authority.substr(authority.rfind('@') + 1));
}

std::string url_escape(std::string_view text) {
  std::string escaped;
  for (const unsigned char c : text) {
    const bool is_safe = std::isalnum(c) != 0 || c == '-' || c == '.' || c == '_' || c == '~';
    escaped += is_safe ? std::string(1, static_cast<char>(c)) : fmt::format("%{:02X}", c);
  }
  return escaped;
}

}  // namespace keel
