#include <algorithm>

#include "cli/commands.h"
#include "cli/inference.h"
#include "cluster/supervise/model_checks.h"
#include "core/base/console.h"
#include "core/base/error.h"
#include "core/base/json.h"
#include "core/base/signals.h"
#include "core/text/corpus/encoding.h"

namespace keel {
namespace {

struct Arguments {
  InferenceFlags inference;
  std::string prompt;
  int64_t max_tokens = 100;
  Sampling sampling;
  int64_t seed = 0;
};

// Those that transformers stops at.
std::vector<TokenId> stop_ids(const Inference& model) {
  const Path file = model.source().folder / "generation_config.json";
  Json ids = fs::exists(file) ? read_json_object(file).value("eos_token_id", Json()) : Json();
  if (ids.is_null()) return find_eos_ids(model.source().folder, model.tokenizer());
  if (!ids.is_array()) ids = Json::array({ids});
  if (!std::ranges::all_of(ids, &Json::is_number_integer))
    refuse("{}: eos_token_id must be an id or a list of ids", file);
  return ids;
}

void generate(const Arguments& given) {
  if (find_invalid_utf8(given.prompt) < given.prompt.size())
    refuse("--prompt is not UTF-8; set the terminal's encoding to that");
  Inference model(given.inference);
  std::vector<TokenId> prompt;
  Encoder(model.tokenizer()).encode(given.prompt, prompt);
  if (prompt.empty())
    refuse("--prompt has no tokens, and this tokenizer adds none; give some text to continue");
  check_length(model.spec(), std::ssize(prompt), "the number of tokens in --prompt");
  const std::vector<TokenId> stops = stop_ids(model);
  const int64_t room = model.spec().rope ? given.max_tokens : model.spec().context + 1 - std::ssize(prompt);

  WorkerClient& worker = model.load();
  worker.start_generating(prompt, given.sampling, given.seed, model.tokenizer().size());
  StreamDecoder decoder(model.tokenizer(), prompt);
  std::vector<TokenId> ids;
  std::string text;
  const auto show = [&](const std::string& piece) {
    if (given.inference.json) return;
    fmt::print("{}", printable(piece));
    std::fflush(stdout);
  };
  show(given.prompt);
  std::string ending = given.max_tokens > room ? "context" : "max_tokens";
  while (std::ssize(ids) < std::min(given.max_tokens, room) && ending != "eos" && !stop_requested()) {
    ids.push_back(worker.generate_next());
    if (std::ranges::count(stops, ids.back()) > 0) ending = "eos";
    const std::string piece = decoder.add(ids.back());
    text += piece;
    show(piece);
  }
  const std::string rest = decoder.finish();
  show(rest + "\n");
  if (stop_requested()) throw Stopped("stopped");
  if (ending == "context") warn("stopped at the last of the model's {} positions", model.spec().context);
  if (given.inference.json) print_json({{"text", text + rest}, {"ids", ids}, {"ended_by", ending}});
}

}  // namespace

void add_generate(CommandLine& line) {
  const auto given = std::make_shared<Arguments>();
  Command command =
      line.add("generate", "Continue a prompt", R"(keel generate runs/swiss/final --prompt "Il cussegl")");
  add_inference_flags(command, given->inference)
      .argument("--prompt", given->prompt, "The text to continue")
      .required()
      .argument("--max-tokens", given->max_tokens, "Most new tokens (default: 100)")
      .range(0, 1 << 24)
      .argument("--temperature", given->sampling.temperature, "Divides the logits; 0 is greedy (default: 1)")
      .range(0, 1000)
      .argument("--top-k", given->sampling.top_k,
                "Sample from this many of the likeliest tokens (default: all)")
      .range(0, 1e9)
      .argument("--top-p", given->sampling.top_p,
                "Sample from the fewest tokens that are together this likely (default: 1)")
      .range(0, 1)
      .argument("--seed", given->seed, "The same seed gives the same text (default: 0)")
      .run([given] { generate(*given); });
}

}  // namespace keel
