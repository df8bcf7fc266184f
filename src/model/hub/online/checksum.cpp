#include "model/hub/online/checksum.h"

#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <memory>

#include "base/error.h"
#include "base/file_blocks.h"
#include "base/signals.h"
#include "model/hub/names.h"

namespace keel {
namespace {

constexpr size_t kSha1Digits = 40;
constexpr size_t kSha256Digits = 64;

// The digest of `prefix` followed by the file, in hexadecimal.
std::string digest(const EVP_MD* algorithm, std::string_view prefix, const InputFile& file) {
  const auto check = [&](bool done) {
    if (!done) fail("OpenSSL cannot compute the checksum of {}", file.path());
  };
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> state(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  check(state && EVP_DigestInit_ex(state.get(), algorithm, nullptr) == 1);
  check(EVP_DigestUpdate(state.get(), prefix.data(), prefix.size()) == 1);
  for_each_block(file, [&](std::string_view block) {
    throw_if_stop_requested();
    check(EVP_DigestUpdate(state.get(), block.data(), block.size()) == 1);
  });
  std::array<unsigned char, EVP_MAX_MD_SIZE> bytes{};
  unsigned count = 0;
  check(EVP_DigestFinal_ex(state.get(), bytes.data(), &count) == 1);
  std::string text;
  for (unsigned i = 0; i < count; ++i) text += fmt::format("{:02x}", bytes[i]);
  return text;
}

}  // namespace

bool is_checksum(const std::string& etag) {
  return is_hexadecimal(etag, kSha1Digits) || is_hexadecimal(etag, kSha256Digits);
}

bool matches_checksum(const Path& file, const std::string& etag) {
  const InputFile input(file);
  if (etag.size() == kSha256Digits) return digest(EVP_sha256(), "", input) == etag;
  const std::string git_header = fmt::format("blob {}{}", input.size(), '\0');
  return digest(EVP_sha1(), git_header, input) == etag || digest(EVP_sha1(), "", input) == etag;
}

}  // namespace keel
