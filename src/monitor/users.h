// Who users are, and the pseudonyms that hide them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace keel::monitor {

// The number itself if this host does not know the user.
std::string user_name_of(int64_t id);

// 32 random bytes, in hexadecimal.
std::string random_secret();

// A pseudonym is a keyed hash, so it lasts as long as the secret and cannot be found by trying names.
struct Pseudonyms {
  std::string secret;        // empty for an exporter that keeps no state
  std::string names_secret;  // then drawn at its start
  bool hides_users = false;
  bool hides_names = false;
  int64_t shown_owner = -1;  // the user whose runs keep their names

  std::string digest(std::string_view text) const;
  std::string user(const std::string& text) const;
  std::string name(const std::string& text) const;
};

}  // namespace keel::monitor
