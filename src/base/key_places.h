// Where the keys of a settings file were set, for messages.
#pragma once

#include <map>
#include <string>

namespace keel {

struct KeyPlaces {
  std::string file_name;
  std::map<std::string, std::string> by_key;  // dotted

  bool contains(const std::string& key) const { return by_key.contains(key); }
  // "swiss.toml:31" or "--set"; the file's name if the key was not set.
  std::string of(const std::string& key) const { return contains(key) ? by_key.at(key) : file_name; }
};

}  // namespace keel
