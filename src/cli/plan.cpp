#include <fmt/ranges.h>

#include "base/console.h"
#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "base/output_file.h"
#include "base/strings.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/plan_runs.h"
#include "plan/advice.h"
#include "plan/campaign.h"
#include "plan/deadline.h"
#include "plan/local_cluster.h"
#include "plan/measured_run.h"
#include "plan/model_shapes.h"
#include "plan/recipe_layout.h"
#include "plan/report.h"

namespace keel {
namespace {

constexpr size_t kTableRows = 10;

struct PlanArguments {
  std::string encoding = "auto";
  std::optional<std::string> model, cluster, runs, tokens, page, save_cluster, deadline;
  std::optional<double> price;
  std::optional<NumberFormat> precision;
  std::optional<int64_t> devices, seq_len, global_batch, top;
  std::string framework = "keel";
  std::string device = "auto";
  int64_t threads = 0;
  std::vector<std::string> compare, calibrate;
  FixedChoices fixed;
  bool all = false, list = false, json = false;
};

// What is not given is the first run's, or else bf16 on one device.
PlanRequest read_request(const PlanArguments& given, std::span<const MeasuredRun> runs) {
  if (runs.empty() && (!given.model || !given.cluster || !given.seq_len || !given.global_batch)) {
    refuse(
        "keel plan needs MODEL, --cluster, --seq-len and --global-batch, or else --calibrate RUN or "
        "--runs FILE; --list names the bundled models and clusters");
  }
  PlanRequest request = runs.empty() ? PlanRequest{.devices = 1} : runs[0].request;
  if (given.model) request.spec = find_model_spec(*given.model);
  request.devices = given.devices.value_or(request.devices);
  request.seq_len = given.seq_len.value_or(request.seq_len);
  request.global_batch = given.global_batch.value_or(request.global_batch);
  request.format = given.precision.value_or(request.format);
  request.fixed = given.fixed;
  if (given.framework == "keel" &&
      (request.format == NumberFormat::kFp16 || request.format == NumberFormat::kFp8)) {
    refuse("Keel does not train in {}; use --precision bf16 or fp32, or plan for another --framework",
           kNumberFormatNames.at(static_cast<size_t>(request.format)));
  }
  if (request.spec.learned_positions && request.seq_len > request.spec.context) {
    warn("the model has only {} positions; the plan is for one with {}", request.spec.context,
         request.seq_len);
    request.spec.context = request.seq_len;
  }
  return request;
}

// For a device that is known only by one measurement.
void print_scaled(const Cluster& cluster, const PlanRequest& request, const PlanArguments& given,
                  std::optional<double> tokens) {
  if (request.devices > 1 || given.page || given.price || given.deadline)
    refuse(
        "{} is one unpartitioned device, with no scaling to show; use --devices 1 and no --html, --price or "
        "--deadline, or "
        "--compare it",
        cluster.name);
  const Framework& framework = find_framework(given.framework);
  const TrainingJob job = request.job(framework);
  const double rate = scaled_tokens_per_second(cluster, job);
  const std::string sentence = compare_with(cluster, framework, request);
  if (!given.json) {
    fmt::print("{}\n{}", printable(sentence),
               tokens
                   ? fmt::format("The tokens take {:.3g} days, if nothing fails.\n", *tokens / rate / 86400)
                   : "");
    return;
  }
  print_note(sentence);
  fmt::print(
      R"({{{},"step_seconds":{},"peak_memory_gib":null,"mfu":null,"tokens_per_second":{},"scaled_from_one_measurement":true{}}})"
      "\n",
      layout_json_members({.micro_batch = job.global_batch}), job.tokens() / rate, rate,
      tokens ? fmt::format(",\"days\":{}", *tokens / rate / 86400) : "");
}

void check_flags(const PlanArguments& given) {
  if (given.tokens && !parse_tokens(*given.tokens))
    refuse("--tokens {} is not a count from 1 to 1e18; write it like 15T, 300B or 1.4e12", *given.tokens);
  if ((given.price || given.deadline) && !given.tokens)
    refuse("--price and --deadline are for a whole run; add --tokens");
  // A bare number would be seconds, which nobody means.
  if (given.deadline && (parse_number(*given.deadline) || parse_seconds(*given.deadline).value_or(0) <= 0))
    refuse("--deadline {} is not a time from now; write it like 30d or 12h", *given.deadline);
  if (!given.calibrate.empty() && given.framework != "keel")
    refuse("a run of Keel says nothing of {}; leave out --calibrate or --framework", given.framework);
  if (given.page) check_output_file(*given.page);
  if (given.save_cluster) check_output_file(*given.save_cluster);
}

void print_plan(const PlanArguments& given) {
  check_flags(given);
  std::vector<MeasuredRun> runs;
  std::ranges::transform(given.calibrate, std::back_inserter(runs), read_measured_run);
  PlanRequest request = read_request(given, runs);
  const std::optional<double> tokens = given.tokens ? parse_tokens(*given.tokens) : std::nullopt;
  const std::string name = given.cluster ? *given.cluster : runs[0].cluster;
  const bool is_local = name == kLocalCluster;
  if (given.save_cluster && !is_local && runs.empty())
    refuse("--save-cluster saves a measurement; use it with --cluster local or --calibrate");
  if (is_local && given.deadline)
    refuse("--deadline tries many sizes, and local measures one; name a cluster");
  if (is_local && !given.precision && runs.empty() && local_precision(given.device) == Precision::kFp32)
    request.format = NumberFormat::kFp32;
  const std::vector<Cluster> clusters = is_local
                                            ? measure_clusters(request, runs, given.device, given.threads)
                                            : std::vector(runs.size() + 1, load_cluster(name));
  Cluster cluster = clusters[0];
  std::vector<std::string> remarks;
  if (!runs.empty())
    cluster.correction = fit_correction(runs, {clusters.begin() + 1, clusters.end()}, remarks);
  if (cluster.device.measured_tokens_per_second > 0) return print_scaled(cluster, request, given, tokens);
  if (!given.precision && cluster.device.tflops + cluster.device.matmul_tflops <= 0 &&
      cluster.device.fp32_tflops > 0)
    request.format = NumberFormat::kFp32;
  if (!given.devices && !is_local && (runs.empty() || given.deadline)) {
    if (cluster.nodes == 0 && !given.deadline) refuse("{} has no fixed size; give --devices", cluster.name);
    request.devices = cluster.nodes > 0 ? cluster.devices() : kMostPlannedDevices;
  }
  if (request.format == NumberFormat::kFp8 && cluster.device.fp8_tflops <= 0)
    refuse("{} has no device.fp8_tflops; use --precision bf16", cluster.name);
  const std::string saved = given.save_cluster ? format_cluster(cluster) : "";

  const Platform platform(cluster, find_framework(given.framework));
  std::vector<Candidate> ranked;
  if (given.deadline) {
    DeadlinePlan plan = meet_deadline(platform, request, *tokens, *parse_seconds(*given.deadline) / 86400);
    request.devices = plan.devices;
    ranked = std::move(plan.ranked);
    remarks.push_back(fmt::format("{} is the fewest devices that are predicted to finish within {}.",
                                  format_count(plan.devices), *given.deadline));
  } else {
    ranked = rank_or_advise(platform, request);
  }
  std::span<const Candidate> listed = given.all ? ranked : fitting(ranked);
  listed = listed.first(std::min<size_t>(listed.size(), given.top.value_or(INT64_MAX)));
  PlanReport report{
      platform,
      request,
      ranked,
      given.model ? *given.model : runs[0].name,
      tokens,
      given.top || given.all ? std::vector(listed.begin(), listed.end()) : varied_best(ranked, kTableRows),
      remarks,
      given.price};
  for (const std::string& other : given.compare)
    report.remarks.push_back(compare_with(load_cluster(other), platform.framework, request));
  if (given.page) write_file_atomic(*given.page, report.page());
  if (given.save_cluster) write_file_atomic(*given.save_cluster, saved);
  if (!given.json) return fmt::print("{}", printable(report.text()));
  for (const Candidate& candidate : listed) fmt::print("{}\n", report.json(candidate));
  for (const std::string& line : report.remarks) print_note(line);
  for (const std::string& line : report.caveats()) print_note(line);
}

void run_plan(const PlanArguments& given) {
  if (given.list && given.json) {
    print_json({{"models", bundled_models()}, {"clusters", bundled_clusters()}});
  } else if (given.list) {
    fmt::print("models: {}\nclusters: {}\n", fmt::join(bundled_models(), ", "),
               fmt::join(bundled_clusters(), ", "));
  } else if (!given.runs) {
    print_plan(given);
  } else if (given.model || given.page || given.tokens || given.devices || given.seq_len ||
             given.global_batch || given.fixed != FixedChoices() || given.precision ||
             given.framework != "keel" || given.top || given.all || !given.compare.empty() ||
             given.save_cluster || given.price || given.deadline || !given.calibrate.empty()) {
    refuse(
        "--runs takes each run's model and layout from its file; give it only with --cluster, --encoding and "
        "--json");
  } else if (given.cluster == kLocalCluster) {
    refuse(
        "a measurement holds for one model and count of ranks; write one with --save-cluster FILE, and name "
        "that file here or in the column accelerator");
  } else {
    print_run_predictions(*given.runs, given.encoding, given.cluster, given.json);
  }
}

}  // namespace

void add_plan(CommandLine& line) {
  const auto given = std::make_shared<PlanArguments>();
  std::vector<std::string> framework_names;
  for (const Framework& framework : frameworks()) framework_names.emplace_back(framework.name);
  FixedChoices& fixed = given->fixed;
  line.add("plan", "Rank a model's layouts on a cluster, before any of its time is spent",
           "keel plan llama3-70b --cluster h100 --devices 512 --seq-len 8192 --global-batch 512 --tokens 2T")
      .argument("MODEL", given->model, "A bundled shape, a folder with config.json, or a model on the hub")
      .required(false)
      .argument("--cluster", given->cluster, "A bundled cluster, a file, or local to measure this machine")
      .argument("--devices", given->devices, "How many devices (default: the whole cluster; 1 for local)")
      .range(1, kMostPlannedDevices)
      .argument("--seq-len", given->seq_len, "Tokens a sequence")
      .range(1, kMostPlannedSize)
      .argument("--global-batch", given->global_batch, "Sequences a step")
      .range(1, kMostPlannedSize)
      .argument("--tokens", given->tokens, "The run's budget, such as 15T: adds days, energy and failures")
      .argument("--price", given->price, "Of a device hour, in any currency: adds the cost")
      .range(0, 1e9)
      .argument("--deadline", given->deadline,
                "Find the fewest devices, up to --devices, that finish in this time, such as 30d")
      .argument("--calibrate", given->calibrate,
                "Correct the cluster by this run's real steps; may be repeated")
      .choice<NumberFormat>("--precision", given->precision, kNumberFormatNames,
                            "Default: bf16, and fp32 for local")
      .argument("--framework", given->framework, "What trains (default: keel)")
      .choices(framework_names)
      .argument("--tensor", fixed.tensor, "Only layouts with this tensor degree")
      .range(1, kMostPlannedDevices)
      .argument("--context", fixed.context, "Only with this context degree")
      .range(1, kMostPlannedDevices)
      .argument("--pipeline", fixed.pipeline, "Only with this pipeline degree")
      .range(1, kMostPlannedDevices)
      .argument("--data", fixed.data, "Only with this data degree")
      .range(1, kMostPlannedDevices)
      .argument("--expert", fixed.expert, "Only with this expert degree")
      .range(1, kMostPlannedDevices)
      .argument("--zero", fixed.zero, "Only with this ZeRO stage")
      .range(0, 3)
      .argument("--shard", fixed.shard, "Only with ZeRO over this many data ranks")
      .range(1, kMostPlannedDevices)
      .choice<Schedule>("--schedule", fixed.schedule, kScheduleNames, "Only with this schedule")
      .argument("--chunks", fixed.chunks, "Only with this many chunks a pipeline rank")
      .range(1, kMostPlannedDevices)
      .argument("--micro-batch", fixed.micro_batch, "Only with this micro-batch")
      .range(1, kMostPlannedSize)
      .choice<Recompute>("--recompute", fixed.recompute, kRecomputeNames, "Only with this recomputation")
      .choice<bool>("--sequence", fixed.sequence, std::array{"false", "true"},
                    "Only with, or without, sequence parallelism")
      .argument("--top", given->top, "List the first N layouts (default: ten that differ; with --json, all)")
      .range(1, 1e9)
      .flag("--all", given->all, "Also list the layouts that do not fit")
      .argument("--compare", given->compare,
                "Also give the best speed on this cluster, such as cs2; may be repeated")
      .argument("--html", given->page, "Write a page with weak and strong scaling curves")
      .argument("--device", given->device, "What local measures (default: the best present)")
      .choices({"auto", "cpu", "cuda", "xpu"})
      .argument("--threads", given->threads, "Threads of each local rank (default: its share of the CPUs)")
      .range(1, 4096)
      .argument("--save-cluster", given->save_cluster,
                "Write what local measured, or what a run corrected, as a cluster file")
      .argument("--runs", given->runs, "Predict, and score, the runs in this CSV file instead")
      .encoding(given->encoding, "that file")
      .flag("--list", given->list, "Name the bundled models and clusters")
      .json(given->json)
      .run([given] { run_plan(*given); });
}

}  // namespace keel
