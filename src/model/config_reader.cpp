#include "model/config_reader.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/json.h"

namespace keel {

ConfigReader::ConfigReader(const Json& object, Path file, std::string prefix)
    : object_(&object), file_(std::move(file)), prefix_(std::move(prefix)) {}

ConfigReader ConfigReader::with(const Json& values) const {
  Json merged = *object_;
  merged.update(values);
  ConfigReader reader = *this;
  reader.copy_ = std::make_shared<const Json>(std::move(merged));
  reader.object_ = reader.copy_.get();
  return reader;
}

ConfigReader ConfigReader::with_defaults(const Json& values) const {
  Json missing = Json::object();
  for (const auto& [key, value] : values.items()) {
    if (!is_set(key)) missing[key] = value;
  }
  return with(missing);
}

bool ConfigReader::has(const std::string& key) const { return object_->contains(key); }

bool ConfigReader::is_set(const std::string& key) const { return find(key, false) != nullptr; }

bool ConfigReader::is_nonzero(const std::string& key) const { return is_set(key) && json()[key] != 0; }

std::vector<std::string> ConfigReader::keys() const {
  std::vector<std::string> keys;
  for (const auto& item : object_->items()) keys.push_back(item.key());
  return keys;
}

const Json* ConfigReader::find(const std::string& key, bool required) const {
  const auto found = object_->find(key);
  if (found != object_->end() && !found->is_null()) return &*found;
  if (required)
    refuse("{}: {}{} is missing; add it, or use the config.json saved with the model", file_, prefix_, key);
  return nullptr;
}

int64_t ConfigReader::integer(const std::string& key, int64_t lowest, int64_t highest,
                              std::optional<int64_t> fallback) const {
  const Json* value = find(key, !fallback);
  if (value == nullptr) return fallback.value_or(0);
  const double number = value->is_number() ? value->get<double>() : NAN;
  if (number != std::floor(number) || number < static_cast<double>(lowest) ||
      number > static_cast<double>(highest)) {
    refuse_value(key, fmt::format("must be a whole number from {} to {}", lowest, highest));
  }
  return static_cast<int64_t>(number);
}

int64_t ConfigReader::size(const std::string& key, std::optional<int64_t> fallback) const {
  return integer(key, 1, int64_t{1} << 26, fallback);
}

double ConfigReader::number(const std::string& key, std::optional<double> fallback) const {
  const Json* value = find(key, !fallback);
  if (value == nullptr) return fallback.value_or(0);
  if (!value->is_number() || value->get<double>() <= 0) refuse_value(key, "must be a number above 0");
  return value->get<double>();
}

bool ConfigReader::flag(const std::string& key, bool fallback) const {
  const Json* value = find(key, false);
  if (value == nullptr) return fallback;
  if (!value->is_boolean()) refuse_value(key, "must be true or false");
  return value->get<bool>();
}

std::string ConfigReader::text(const std::string& key, std::optional<std::string> fallback) const {
  const Json* value = find(key, !fallback);
  if (value == nullptr) return std::move(fallback).value_or("");
  if (!value->is_string()) refuse_value(key, "must be a string");
  return value->get<std::string>();
}

std::vector<std::string> ConfigReader::texts(const std::string& key) const {
  const Json* value = find(key, false);
  if (value == nullptr) return {};
  if (!value->is_array() || !std::ranges::all_of(*value, &Json::is_string)) {
    refuse_value(key, "must be a list of strings");
  }
  return value->get<std::vector<std::string>>();
}

std::vector<double> ConfigReader::numbers(const std::string& key) const {
  const Json* value = find(key, false);
  if (value == nullptr) return {};
  if (!value->is_array() || !std::ranges::all_of(*value, &Json::is_number))
    refuse_value(key, "must be a list of numbers");
  return value->get<std::vector<double>>();
}

std::optional<ConfigReader> ConfigReader::object(const std::string& key) const {
  const Json* value = find(key, false);
  if (value == nullptr) return {};
  if (!value->is_object()) refuse_value(key, "must be an object");
  if (value->empty()) return {};
  ConfigReader reader(*value, file_, prefix_ + key + ".");
  reader.copy_ = copy_;
  return reader;
}

void ConfigReader::require_neutral(const std::string& key, const char* neutral,
                                   const std::string& feature) const {
  const Json* value = find(key, false);
  if (value != nullptr && *value != Json::parse(neutral)) {
    refuse_value(key,
                 fmt::format("asks for {}, which Keel does not support; use a model without it", feature));
  }
}

void ConfigReader::refuse_value(const std::string& key, const std::string& rule) const {
  constexpr size_t kLongestValue = 80;
  std::string value = has(key) ? json_line(object_->at(key)) : "its default";
  if (value.size() > kLongestValue) value = value.substr(0, kLongestValue) + "...";
  refuse("{}: {}{} = {} {}", file_, prefix_, key, value, rule);
}

}  // namespace keel
