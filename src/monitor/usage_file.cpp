#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "monitor/usage_counters.h"
#include "monitor/users.h"

namespace keel::monitor {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(JobUsage, team, owner, gpus, cpus, undecided, taken)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(UsageCounters, secret, counted_until, totals, accounts)

namespace {

constexpr int kVersion = 1;

bool has_negative(const Json& value) {
  return value.is_object() ? std::ranges::any_of(value, has_negative) : value.is_number() && value < 0;
}

}  // namespace

UsageCounters read_usage_counters(const Path& file) {
  if (!fs::exists(file)) return {draw_secret()};
  try {
    const Json document = read_json_object(file);
    check_format_version(document, kVersion, file);
    if (has_negative(document)) refuse("{}: holds a negative number", file);
    try {
      return document.get<UsageCounters>();
    } catch (const Json::exception& error) {
      refuse("{}: is not the exporter's state ({})", file, error.what());
    }
  } catch (const InputError& error) {
    refuse("{}. Restore the file, or name another with --state to count from zero", error.what());
  }
}

void write_usage_counters(const Path& file, const UsageCounters& counters) {
  Json document = {{"version", kVersion}};
  document.update(counters);
  // It holds the secret behind the pseudonyms.
  write_file_atomic(file, json_line(document) + "\n", kOwnerOnly);
}

}  // namespace keel::monitor
