#include "base/console.h"
#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "base/shell.h"
#include "cli/commands.h"
#include "cli/fitting_length.h"
#include "recipe/recipe.h"
#include "recipe/starter.h"

namespace keel {
namespace {

struct InitArguments {
  std::optional<std::string> file;
  Starter starter;
  bool json = false;
};

void write_starter(const InitArguments& given) {
  const Path file = given.file.value_or("recipe.toml");
  if (fs::exists(fs::symlink_status(file)))
    refuse("{} exists already; name another file, or remove it", file);
  if (!fs::is_directory(fs::absolute(file).parent_path()))
    refuse("{} is not a folder; make it, or name another file", file.parent_path());
  Starter starter = given.starter;
  // What keel train would refuse is not written.
  const Recipe recipe = parse_recipe(starter_recipe(starter, file), file);
  if (starter.chat) {
    starter.length = fit_dialogues(recipe);
    note("seq_len = {}: {}", starter.length.seq_len, starter.length.reason);
  }
  write_file_atomic(file, starter_recipe(starter, file));
  if (given.json) return print_json({{"recipe", file.native()}});
  fmt::print("Wrote {0}. {1}, then check it with: keel train {0} --dry-run\n",
             printable(shell_word(file.native())),
             given.starter.data.empty() ? "Name your files in it" : "Read it through");
}

}  // namespace

void add_init(CommandLine& line) {
  const auto given = std::make_shared<InitArguments>();
  line.add("init", "Write a commented recipe to start from",
           "keel init swiss.toml --data de.jsonl --data rm.jsonl")
      .argument("RECIPE", given->file, "The file to write (default: recipe.toml)")
      .required(false)
      .argument("--model", given->starter.model, "A hub name or a folder (default: " + Starter().model + ")")
      .argument("--data", given->starter.data,
                "A file, folder or glob that makes one source; may be repeated")
      .encoding(given->starter.encoding, "the data")
      .flag("--chat", given->starter.chat, "The data are dialogues, and seq_len is chosen to hold them")
      .flag("--lora", given->starter.lora, "Train an adapter")
      .json(given->json)
      .run([given] { write_starter(*given); });
}

}  // namespace keel
