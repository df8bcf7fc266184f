// Reads slurm.conf, or what `scontrol show config` and `scontrol show partition` print.
#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/search.h"
#include "simulate/policy/config_section.h"
#include "simulate/workload/values.h"

namespace keel::sim {
namespace {

bool mentions(const std::string& list, std::string_view word) {
  const std::string lower = lower_case(list);
  return std::ranges::count(split_words(lower, ", "), word) > 0;
}

// A bare number is minutes. Nothing for a time that is not set or has no end.
std::optional<double> take_time(ConfigSection& section, std::string_view key) {
  const std::string text = section.take(key).value_or("none");
  if (mentions("infinite,unlimited,none,-1", lower_case(text))) return std::nullopt;
  const std::optional<double> seconds = parse_duration(text, 60);
  if (!seconds || *seconds < 0) section.reject(key, "minutes, or [DAYS-]HOURS:MINUTES:SECONDS");
  return seconds;
}

// `scontrol show partition` gives each on many lines, of which the second starts with AllowGroups.
std::vector<ConfigLine> join_partitions(std::vector<ConfigLine> lines) {
  std::vector<ConfigLine> joined;
  bool joins = false;
  for (ConfigLine& line : lines) {
    joins |= line.text.starts_with("AllowGroups=") && !joined.empty() &&
             joined.back().text.starts_with("PartitionName=");
    joins &= !line.text.starts_with("PartitionName=") && line.text.find('=') < line.text.find(' ');
    if (joins) {
      joined.back().text += ' ' + line.text;
    } else {
      joined.push_back(std::move(line));
    }
  }
  return joined;
}

class SlurmImporter {
 public:
  void read(const ConfigFile& file) {
    for (const ConfigLine& line : join_partitions(config_lines(file))) {
      const std::string_view text = line.text;
      const size_t equals = std::min(text.find('='), text.size());
      const std::string key = lower_case(trimmed(text.substr(0, equals)));
      const std::string_view value = text.substr(std::min(equals + 1, text.size()));
      if (key.starts_with("include ") || key.starts_with("include\t")) {
        include(file, trimmed(trimmed(text).substr(8)), line.place);
      } else if (key == "partitionname") {
        read_partition(line);
      } else if (equals == text.size() || mentions("nodename,nodeset,downnodes,frontendname", key)) {
        others_.emplace_back("", line.place)
            .set(text.substr(0, equals), value, line.place,
                 key == "nodename" ? "give the nodes with --cluster" : "");
      } else if (text[equals - (equals > 0 ? 1 : 0)] == ' ') {
        global_.set(trimmed(text.substr(0, equals)), trimmed(value), line.place);
      } else {
        read_pairs(line, global_);
      }
    }
  }

  Imported finish() {
    Imported imported;
    const std::string priorities = multifactor();
    imported.toml = period_ + backfill() + priorities + partitions();
    global_.list_ignored(imported.ignored);
    for (const std::deque<ConfigSection>* sections : {&partitions_, &others_}) {
      for (const ConfigSection& section : *sections) section.list_ignored(imported.ignored);
    }
    return imported;
  }

 private:
  void include(const ConfigFile& file, const Path& path, const std::string& place) {
    if (const auto included = read_included(file, path, place, includes_)) return read(*included);
    others_.emplace_back("", place).set("Include", path.native(), place, "no such file");
  }

  static void read_pairs(const ConfigLine& line, ConfigSection& section) {
    for (std::string_view rest = line.text; !(rest = trimmed(rest)).empty();) {
      const size_t equals = std::min(rest.find('='), rest.size());
      const std::string_view key = trimmed(rest.substr(0, equals));
      rest.remove_prefix(std::min(equals + 1, rest.size()));
      // Spaces may stand around the sign, but "Nodes= Default=NO" has an empty value.
      if (const std::string_view next = trimmed(rest); next.find('=') >= next.find_first_of(" \t"))
        rest = next;
      const bool quoted = rest.starts_with('"');
      const size_t end = std::min(quoted ? rest.find('"', 1) : rest.find_first_of(" \t"), rest.size());
      section.set(key, quoted ? rest.substr(1, end - 1) : rest.substr(0, end), line.place);
      rest.remove_prefix(std::min(end + 1, rest.size()));
    }
  }

  void read_partition(const ConfigLine& line) {
    ConfigSection partition = defaults_;
    read_pairs(line, partition);
    const std::optional<std::string> name = partition.take("PartitionName");
    if (!name) partition.reject("PartitionName", "a name");
    (lower_case(*name) == "default" ? defaults_ : partitions_.emplace_back(defaults_)) = partition;
  }

  std::string backfill() {
    if (global_.take("SchedulerType") == "sched/builtin") return "[backfill]\nkind = \"none\"\n";
    const std::string parameters = global_.take("SchedulerParameters").value_or("");
    std::map<std::string, double> values = {
        {"bf_interval", 30}, {"bf_max_job_test", 500}, {"bf_window", 1440}};
    std::string rest;
    for (const std::string_view item : split_words(parameters, ",")) {
      const std::string key = lower_case(item.substr(0, item.find('=')));
      const std::optional<double> value = parse_number(item.substr(item.find('=') + 1));
      if (value && values.contains(key)) {
        values[key] = *value;
      } else {
        rest += (rest.empty() ? "" : ", ") + key;
      }
    }
    if (!rest.empty()) global_.ignore("SchedulerParameters", "not read: " + rest);
    if (values["bf_interval"] < 0) return "[backfill]\nkind = \"none\"\n";
    return "[backfill]\nkind = \"slurm\"\n" + duration_line("interval", values["bf_interval"]) +
           fmt::format("depth = {}\n", values["bf_max_job_test"]) +
           duration_line("window", values["bf_window"] * 60);
  }

  std::string multifactor() {
    if (global_.take("PriorityType") == "priority/basic") return "";
    std::string weights;
    for (const auto& [key, ours] : {std::pair("Age", "age"),
                                    {"Fairshare", "fair_share"},
                                    {"JobSize", "size"},
                                    {"Partition", "queue"},
                                    {"QOS", "qos"}}) {
      const double weight = global_.take_number(std::string("PriorityWeight") + key).value_or(0);
      if (weight > 0) weights += fmt::format("{} = {}\n", ours, weight);
    }
    const std::string tres = lower_case(global_.take("PriorityWeightTRES").value_or(""));
    if (const int64_t weight = count_in_tres(tres, "gres/gpu"); weight > 0)
      weights += fmt::format("devices = {}\n", weight);
    if (tres.find(',') != kNone || (!tres.empty() && !tres.starts_with("gres/gpu=")))
      global_.ignore("PriorityWeightTRES", "only gres/gpu is read");
    if (weights.empty()) return "";
    if (weights.find("qos") != kNone)
      global_.ignore("PriorityWeightQOS",
                     "imported, but each QOS's priority is in Slurm's database; add [[qos]]");
    if (const auto age = take_time(global_, "PriorityMaxAge"); age > 0)
      weights += duration_line("max_age", *age);
    if (global_.take_yes("PriorityFavorSmall")) weights += "favor_small = true\n";
    if (const auto period = take_time(global_, "PriorityCalcPeriod"); period > 0)
      period_ = duration_line("priority_period", *period) + "\n";
    std::string toml = "\n[multifactor]\n" + weights;
    if (weights.find("fair_share") == kNone) return toml;
    global_.ignore("PriorityWeightFairshare",
                   "imported with equal shares, since the real ones are in Slurm's database; add [[group]]. "
                   "Use is GPU time");
    return toml + "\n[fair_share]\nkind = \"slurm\"\n" +
           duration_line("half_life", take_time(global_, "PriorityDecayHalfLife").value_or(7 * kDay));
  }

  static std::string preempt_mode(ConfigSection& section, const std::string& inherited) {
    const std::string mode = section.take("PreemptMode").value_or(inherited);
    if (!mentions(mode, "off") && !mentions(mode, "requeue"))
      section.ignore("PreemptMode", "imported as REQUEUE");
    return mode;
  }

  std::string partitions() {
    const std::string type = global_.take("PreemptType").value_or("preempt/none");
    const bool by_tier = type == "preempt/partition_prio";
    if (!by_tier && type != "preempt/none")
      global_.ignore("PreemptType", "only preempt/partition_prio is read");
    const std::string mode = by_tier ? preempt_mode(global_, "off") : "off";
    std::string toml;
    if (const auto exempt = by_tier ? take_time(global_, "PreemptExemptTime") : std::nullopt; exempt > 0)
      toml += "\n[preemption]\n" + duration_line("after", *exempt);
    for (ConfigSection& partition : partitions_) {
      const double both = partition.take_number("Priority").value_or(1);
      toml += fmt::format("\n[[queue]]\nname = {}\npriority = {}\nfactor = {}\n",
                          toml_string(*partition.take("PartitionName")),
                          partition.take_number("PriorityTier").value_or(both),
                          partition.take_number("PriorityJobFactor").value_or(both));
      const std::optional<double> most = take_time(partition, "MaxTime");
      if (const auto usual = take_time(partition, "DefaultTime"); usual > 0)
        toml += duration_line("default_limit", most > 0 ? std::min(*usual, *most) : *usual);
      if (most > 0) toml += duration_line("max_limit", *most);
      if (by_tier)
        toml += fmt::format("preemptive = true\npreemptible = {}\n",
                            !mentions(preempt_mode(partition, mode), "off"));
      if (lower_case(partition.take("Nodes").value_or("all")) != "all")
        partition.ignore("Nodes", "all queues share all nodes");
    }
    return toml;
  }

  ConfigSection global_ = {"", ""};
  ConfigSection defaults_ = {"", ""};
  std::deque<ConfigSection> partitions_;
  std::deque<ConfigSection> others_;
  std::string period_;
  int includes_ = 0;
};

}  // namespace

Imported import_slurm(const std::vector<ConfigFile>& files) {
  SlurmImporter importer;
  for (const ConfigFile& file : files) importer.read(file);
  return importer.finish();
}

}  // namespace keel::sim
