// Local folders and the rules for names. tests/hub/ has the hub itself.
#include "model/hub/model_folder.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "model/hub/names.h"
#include "support/helpers.h"

namespace keel {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(FetchModel, FindsAFolderRelativeToTheBase) {
  const ScratchFolder scratch;
  const Path folder = fs::canonical(scratch.write("models/a b/config.json", "{}").parent_path());
  for (const std::string& name : {std::string("models/a b"), std::string("./models/a b/"), folder.string()}) {
    const ModelFolder found = fetch_model(name, ModelFiles::kWeights, scratch.path());
    EXPECT_EQ(found.path, folder);
    EXPECT_EQ(found.hub_name, "");
    EXPECT_EQ(found.revision, "");
  }
}

TEST(FetchModel, RefusesWhatIsNeitherFolderNorHubName) {
  const ScratchFolder scratch;
  scratch.write("model/config.json", "{}");
  const auto message = [&](const std::string& name) {
    return refusal([&] { fetch_model(name, ModelFiles::kConfig, scratch.path()); });
  };
  EXPECT_THAT(message(""), HasSubstr("name is empty"));
  EXPECT_THAT(message("model/config.json"), HasSubstr("is a file; name the folder"));
  EXPECT_THAT(message("./modle"), HasSubstr("did you mean " + (scratch.path() / "model").string()));
  EXPECT_THAT(message("a/b/c"), HasSubstr("a/b/c: no such folder"));
  EXPECT_THAT(message("https://hub.invalid/acme/tiny"), HasSubstr("OWNER/NAME"));
}

TEST(CompanionFiles, AreTheTokenizersAndNotTheModels) {
  const ScratchFolder scratch;
  for (const char* name :
       {"config.json", "model.safetensors", "README.md", "tokenizer.json", "chat_template.jinja",
        "generation_config.json", "additional_chat_templates/tools.jinja"}) {
    scratch.write(name, "x");
  }
  EXPECT_THAT(companion_files(scratch.path()),
              ElementsAre("additional_chat_templates/tools.jinja", "chat_template.jinja",
                          "generation_config.json", "tokenizer.json"));
}

TEST(Names, FollowTheHubsRules) {
  for (const char* name : {"gpt2", "Qwen/Qwen2.5-0.5B", "a_b/c"}) EXPECT_TRUE(is_hub_name(name)) << name;
  for (const char* name : {"", "/a", "a/", "a/b/c", "./a", "a--b", "a..b", "a/b.git", "a b", "run@10", "é"}) {
    EXPECT_FALSE(is_hub_name(name)) << name;
  }
  for (const char* name : {"main", "v1.0", "refs/pr/1"}) EXPECT_TRUE(is_revision(name)) << name;
  for (const char* name : {"", "/main", "a//b", "a/../b", "a\nb"}) EXPECT_FALSE(is_revision(name)) << name;
}

RC_GTEST_PROP(Names, AnAcceptedNameStaysInsideItsFolder, ()) {
  const auto name =
      *rc::gen::resize(8, rc::gen::container<std::string>(rc::gen::element('a', 'a', '.', '/')));
  const Path inside = (Path("/cache/refs") / name).lexically_normal();
  if (is_revision(name) || is_hub_name(name)) RC_ASSERT(inside.native() == "/cache/refs/" + name);
  if (is_plain_name(name)) RC_ASSERT(inside.parent_path() == Path("/cache/refs"));
}

}  // namespace
}  // namespace keel
