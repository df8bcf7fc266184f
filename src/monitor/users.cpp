#include "monitor/users.h"

#include <fmt/ranges.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <pwd.h>

#include <array>

#include "base/error.h"
#include "scheduler/listing/fields.h"

namespace keel::monitor {
namespace {

std::string keyed_hash(const std::string& secret, std::string_view text) {
  std::array<unsigned char, EVP_MAX_MD_SIZE> bytes{};
  if (HMAC(EVP_sha256(), secret.data(), static_cast<int>(secret.size()),
           reinterpret_cast<const unsigned char*>(text.data()), text.size(), bytes.data(),
           nullptr) == nullptr) {
    fail("OpenSSL cannot compute a keyed hash");
  }
  return fmt::format("{:02x}", fmt::join(bytes.begin(), bytes.begin() + 6, ""));
}

}  // namespace

std::string user_name_of(int64_t id) {
  std::string buffer(size_t{16} << 10, '\0');
  passwd entry{};
  passwd* found = nullptr;
  getpwuid_r(id, &entry, buffer.data(), buffer.size(), &found);
  return found == nullptr ? std::to_string(id) : label_text(found->pw_name);
}

std::string random_secret() {
  std::array<unsigned char, 32> bytes{};
  if (RAND_bytes(bytes.data(), bytes.size()) != 1) fail("OpenSSL has no random numbers");
  return fmt::format("{:02x}", fmt::join(bytes, ""));
}

std::string Pseudonyms::digest(std::string_view text) const { return keyed_hash(secret, text); }

std::string Pseudonyms::user(const std::string& text) const {
  return hides_users && !text.empty() ? "user-" + digest("user " + text) : text;
}

// Not the hash of a user's name, or anyone could learn a pseudonym by giving a job that name.
std::string Pseudonyms::name(const std::string& text) const {
  return hides_names && !text.empty() ? "name-" + keyed_hash(names_secret, "name " + text) : text;
}

}  // namespace keel::monitor
