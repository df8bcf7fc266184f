// Typed, checked access to config.json or to an object within it.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/json_fwd.h"
#include "base/path.h"
#include "base/suggest.h"

namespace keel {

// A key that is null counts as not set, except in has().
class ConfigReader {
 public:
  // `prefix` leads each key in messages. `object` must outlive the reader.
  ConfigReader(const Json& object, Path file, std::string prefix = {});

  const Json& json() const { return *object_; }
  // A copy in which `values` replace its own, and one in which they stand in for the keys that are not set.
  ConfigReader with(const Json& values) const;
  ConfigReader with_defaults(const Json& values) const;

  bool has(const std::string& key) const;
  bool is_set(const std::string& key) const;
  // Set, and not 0.
  bool is_nonzero(const std::string& key) const;
  std::vector<std::string> keys() const;

  // Without a fallback the key is required.
  int64_t integer(const std::string& key, int64_t lowest, int64_t highest,
                  std::optional<int64_t> fallback = {}) const;
  // A size from 1 to 2^26.
  int64_t size(const std::string& key, std::optional<int64_t> fallback = {}) const;
  // Above zero.
  double number(const std::string& key, std::optional<double> fallback = {}) const;
  bool flag(const std::string& key, bool fallback) const;
  std::string text(const std::string& key, std::optional<std::string> fallback = {}) const;
  // Both are empty if the key is not set.
  std::vector<std::string> texts(const std::string& key) const;
  std::vector<double> numbers(const std::string& key) const;
  // The value that the key's text stands for. Refuses another text, listing those that are supported, and
  // then any `advice`.
  template <class Value>
  Value choice(const std::string& key, std::optional<std::string> fallback,
               const std::map<std::string, Value>& choices, const std::string& advice = {}) const {
    if (const auto found = choices.find(text(key, std::move(fallback))); found != choices.end())
      return found->second;
    std::vector<std::string> names;
    for (const auto& choice : choices) names.push_back(choice.first);
    refuse_value(key, "is not supported; use a model with " + list_choices(names) + advice);
  }
  // Empty if the key is not set or its object has no keys.
  std::optional<ConfigReader> object(const std::string& key) const;

  // Refuses the key if it is set to anything but `neutral`, a value as JSON writes it.
  void require_neutral(const std::string& key, const char* neutral, const std::string& feature) const;
  // Refuses with "FILE: KEY = VALUE " and `rule`.
  [[noreturn]] void refuse_value(const std::string& key, const std::string& rule) const;

 private:
  // Null if the key is not set and need not be.
  const Json* find(const std::string& key, bool required) const;

  std::shared_ptr<const Json> copy_;  // that `object_` lies in, if any
  const Json* object_;
  Path file_;
  std::string prefix_;
};

}  // namespace keel
