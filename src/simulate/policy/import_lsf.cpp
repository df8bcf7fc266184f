#include <algorithm>

#include "base/search.h"
#include "simulate/policy/lsf_importer.h"
#include "simulate/workload/values.h"

namespace keel::sim {
namespace {

// Reads "[HOURS:]MINUTES[/HOST]".
double limit_seconds(ConfigSection& queue, std::string_view text) {
  const Words parts = split_words(text.substr(0, text.find('/')), ":");
  double minutes = 0;
  for (const std::string_view part : parts) minutes = minutes * 60 + parse_number(part).value_or(-1e18);
  if (parts.size() > 2 || minutes <= 0) queue.reject("RUNLIMIT", "[HOURS:]MINUTES, once or twice");
  return minutes * 60;
}

std::string queue_name(ConfigSection& queue) {
  const std::optional<std::string> name = queue.take("QUEUE_NAME");
  if (!name) queue.reject("QUEUE_NAME", "the queue's name");
  return *name;
}

double priority(ConfigSection& queue) { return queue.take_number("PRIORITY").value_or(1); }

// Either side may ask for it. A name in a list may carry an order, as in "low+2".
bool preempts(ConfigSection& high, ConfigSection& low) {
  const auto names = [](ConfigSection& queue, std::string_view keyword, const std::string& other) {
    const std::optional<std::string> list = lsf_option(queue.take("PREEMPTION").value_or(""), keyword);
    const auto matches = [&](const std::string& name) { return name.substr(0, name.find('+')) == other; };
    return list && (list->empty() || std::ranges::any_of(lsf_names(*list), matches));
  };
  return priority(high) > priority(low) &&
         (names(high, "PREEMPTIVE", queue_name(low)) || names(low, "PREEMPTABLE", queue_name(high)));
}

}  // namespace

std::optional<std::string> lsf_option(std::string_view text, std::string_view keyword) {
  // Word by word, since a name in brackets can hold a keyword, as in PREEMPTIVE[preemptable].
  for (size_t at = 0; (at = text.find_first_not_of(" \t,", at)) != kNone;) {
    const size_t word_end = std::min(text.find_first_of(" \t,[", at), text.size());
    const bool matches = lower_case(text.substr(at, word_end - at)) == lower_case(keyword);
    const size_t open = text.find_first_not_of(" \t", at = word_end);
    if (open == kNone || text[open] != '[') {
      if (matches) return "";
      continue;
    }
    at = open;
    for (int depth = 0; at < text.size() && (depth += text[at] == '[' ? 1 : text[at] == ']' ? -1 : 0) > 0;)
      ++at;
    if (matches) return std::string(trimmed(text.substr(open + 1, at - open - 1)));
    ++at;
  }
  return std::nullopt;
}

LsfNames lsf_names(std::string_view text) {
  const Words words = split_words(text, " \t,()@/");
  return {words.begin(), words.end()};
}

std::vector<std::pair<std::string, std::string>> lsf_pairs(std::string_view text) {
  std::vector<std::pair<std::string, std::string>> pairs;
  for (const std::string_view item : split_words(text, "[]()")) {
    const Words words = split_words(item, " \t,");
    if (!words.empty()) pairs.emplace_back(words[0], words.size() == 2 ? words[1] : "");
  }
  return pairs;
}

std::vector<ConfigSection*> LsfImporter::all(std::string_view kind) {
  std::vector<ConfigSection*> found;
  for (ConfigSection& section : sections_) {
    if (section.kind() == kind) found.push_back(&section);
  }
  return found;
}

std::string LsfImporter::preemption(ConfigSection& queue) {
  LsfNames victims;
  bool is_preemptible = false;
  for (ConfigSection* other : all("queue")) {
    if (preempts(queue, *other)) victims.push_back(queue_name(*other));
    is_preemptible |= preempts(*other, queue);
  }
  if (queue.take("PREEMPTION"))
    queue.ignore("PREEMPTION", "imported, but as requeueing; LSF suspends by default");
  return list_line("preempts", victims) + (is_preemptible ? "preemptible = true\n" : "");
}

// Queues that are joined in fair share go by the user's priority before their own, unless they are ordered.
// So they all get the highest priority among them, which this gives by name.
std::map<std::string, double> LsfImporter::joined_priorities() {
  std::map<std::string, double> priorities;
  for (ConfigSection* parent : all("queue")) {
    const LsfNames names = lsf_names(parent->take("FAIRSHARE_QUEUES").value_or(""));
    if (names.empty() || lower_case(parent->take("DISPATCH_ORDER").value_or("")) == "queue") continue;
    std::vector<ConfigSection*> joined = all("queue");
    std::erase_if(joined, [&](ConfigSection* queue) {
      return queue != parent && std::ranges::count(names, queue_name(*queue)) == 0;
    });
    const auto [lowest, highest] =
        std::ranges::minmax(joined, {}, [](ConfigSection* queue) { return priority(*queue); });
    if (priority(*lowest) == priority(*highest)) continue;
    const bool preempt = std::ranges::any_of(joined, [&](ConfigSection* high) {
      return std::ranges::any_of(joined, [&](ConfigSection* low) { return preempts(*high, *low); });
    });
    if (preempt) {
      parent->ignore("FAIRSHARE_QUEUES",
                     "imported as with DISPATCH_ORDER = QUEUE, since they preempt each other");
      continue;
    }
    for (ConfigSection* queue : joined) priorities[queue_name(*queue)] = priority(*highest);
  }
  return priorities;
}

std::string LsfImporter::queues(bool has_fair_share) {
  LsfNames sharing;
  for (ConfigSection* queue : all("queue")) {
    for (const std::string& name : lsf_names(queue->take("FAIRSHARE_QUEUES").value_or("")))
      sharing.push_back(name);
  }
  const std::map<std::string, double> joined = joined_priorities();
  // Their own priorities then only break ties.
  std::string toml = joined.empty() ? "" : "\n[multifactor]\nqueue = 1e12\n";
  std::string limits;
  std::set<double> fair_priorities;
  for (ConfigSection* queue : all("queue")) {
    const std::string name = queue_name(*queue);
    queue->take("DESCRIPTION");
    toml += fmt::format("\n[[queue]]\nname = {}\npriority = {}\n", toml_string(name),
                        joined.contains(name) ? joined.at(name) : priority(*queue));
    if (joined.contains(name)) toml += fmt::format("factor = {}\n", priority(*queue));
    if (queue->take("FAIRSHARE") && !fair_priorities.insert(priority(*queue)).second)
      queue->ignore("FAIRSHARE",
                    "imported, but merged with the queue of equal priority above, which LSF serves first");
    const std::string run_limit = queue->take("RUNLIMIT").value_or("");
    const Words run_limits = split_words(run_limit);
    if (run_limits.size() > 1) toml += duration_line("default_limit", limit_seconds(*queue, run_limits[0]));
    if (!run_limits.empty()) toml += duration_line("max_limit", limit_seconds(*queue, run_limits.back()));
    for (const char* key : {"RESOURCE_RESERVE", "SLOT_RESERVE"}) {
      const std::optional<std::string> value = queue->take(key);
      if (!value) continue;
      const std::optional<double> cycles = parse_number(lsf_option(*value, "MAX_RESERVE_TIME").value_or(""));
      if (!cycles) queue->reject(key, "like MAX_RESERVE_TIME[20]");
      toml += duration_line("reserve", *cycles * cycle_seconds_);
      break;
    }
    toml += fmt::format("backfill = {}\n", queue->take_yes("BACKFILL"));
    const bool shares =
        queue->take("FAIRSHARE") || std::ranges::count(sharing, name) > 0 || !all("hostpartition").empty();
    if (has_fair_share && !shares) toml += "fair_share = false\n";
    if (const std::optional<std::string> value = queue->take("CHKPNT")) {
      const double minutes = parse_number(value->substr(value->find_last_of(" \t") + 1)).value_or(0);
      if (minutes >= 1) toml += duration_line("checkpoint", minutes * 60);
      if (minutes < 1) queue->ignore("CHKPNT", "it gives no period");
    }
    toml += preemption(*queue);
    const std::string scope = list_line("queues", {name});
    limits += slot_limit(*queue, "QJOB_LIMIT", scope) +
              slot_limit(*queue, "UJOB_LIMIT", scope + "per = \"user\"\n");
  }
  return toml + limits;
}

Imported LsfImporter::run() {
  for (ConfigSection* section : all("parameters"))
    cycle_seconds_ = section->take_number("MBD_SLEEP_TIME").value_or(cycle_seconds_);
  read_groups();
  const std::string shares = fair_share();
  const std::string queue_rules = queues(!shares.empty());
  const bool reserves = queue_rules.find("\nreserve = ") != kNone;
  Imported imported = {reserves
                           ? "[backfill]\nkind = \"reserve\"\n" + duration_line("interval", cycle_seconds_)
                           : "[backfill]\nkind = \"greedy\"\n"};
  for (ConfigSection* section : all("parameters")) {
    if (const auto minutes = section->take_number("NO_PREEMPT_INTERVAL"); minutes > 0) {
      imported.toml += "\n[preemption]\n" + duration_line("after", *minutes * 60);
      break;
    }
  }
  imported.toml += shares + queue_rules + groups() + user_limits();
  for (ConfigSection* section : all("limit")) imported.toml += limit(*section);
  for (ConfigSection* section : all("guaranteedresourcepool")) imported.toml += guarantees(*section);
  for (ConfigSection* row : all("reservationusage")) {
    const bool is_gpus = row->take("RESOURCE").value_or("").starts_with("ngpus");
    const std::string method = lower_case(row->take("METHOD").value_or(""));
    row->ignore("RESOURCE", is_gpus && (method == "per_task" || method == "per_slot")
                                ? "it is per task, so read lsb.acct with --lsf-gpus-per task"
                                : "its METHOD is no part of a policy");
  }
  for (const ConfigSection& section : sections_) section.list_ignored(imported.ignored);
  return imported;
}

Imported import_lsf(const std::vector<ConfigFile>& files) { return LsfImporter(files).run(); }

}  // namespace keel::sim
