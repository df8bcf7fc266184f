#include "base/console.h"
#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "base/output_file.h"
#include "cli/commands.h"
#include "report/report_page.h"

namespace keel {
namespace {

struct ReportOptions {
  std::vector<std::string> runs;
  std::optional<std::string> out;
  bool json = false;
};

Path choose_file(const ReportOptions& options) {
  const Path folder =
      options.runs.size() == 1 ? RunFolder::open(options.runs.front()).path() : fs::current_path();
  Path file = options.out ? fs::absolute(*options.out) : folder / "report.html";
  check_output_file(file);
  if (fs::exists(file) && file.extension() != ".html" && file.extension() != ".htm")
    refuse("{} exists and is not a page, so it is left alone; give --out a name that ends in .html", file);
  return file;
}

void write_report(const ReportOptions& options) {
  if (options.runs.size() > kMostReportedRuns) {
    refuse("{} runs are named, and a chart can keep at most {} apart; name fewer", options.runs.size(),
           kMostReportedRuns);
  }
  const Path file = choose_file(options);
  const std::vector<RunHistory> runs = read_histories(options.runs);
  for (const RunHistory& run : runs) {
    if (run.steps.damaged_lines > 0)
      warn("damaged lines of {}/metrics.jsonl are left out: {}", run.name, run.steps.damaged_lines);
  }
  write_file_atomic(file, report_page(runs));
  fmt::print("{}\n",
             options.json ? json_line({{"out", file.native()}}) : printable("Wrote " + file.native()));
}

}  // namespace

void add_report(CommandLine& line) {
  const auto options = std::make_shared<ReportOptions>();
  line.add("report", "Write one self-contained page on a run, or on several overlaid",
           "keel report runs/swiss runs/swiss-lora --out swiss.html")
      .argument("RUN", options->runs, "The runs' folders")
      .argument("--out", options->out,
                "The page (default: report.html, in the run's folder or for several, here)")
      .json(options->json)
      .run([=] { write_report(*options); });
}

}  // namespace keel
