#include "text/tokenizer/eos_ids.h"

#include "base/json.h"
#include "support/helpers.h"
#include "text/tokenizer/sample_tokenizers.h"
#include "text/tokenizer/tokenizer_config.h"

namespace keel {
namespace {

// The tokenizer's EOS is 261, and 262 is another added token.
class ModelWithEos : public testing::Test {
 protected:
  ModelWithEos() { folder.write("tokenizer_config.json", R"({"eos_token": "<|end|>"})"); }

  // The settings of config.json and generation_config.json after write_eos_ids.
  std::string written(const std::string& ids, const std::string& generation_ids,
                      std::optional<TokenId> chosen = {}) {
    Json config = read_json_object(folder.write("config.json", R"({"eos_token_id": )" + ids + "}"));
    const Path file = folder.write("generation_config.json", R"({"eos_token_id": )" + generation_ids + "}");
    write_eos_ids(folder.path(), tokenizer, config, chosen);
    return json_line(config["eos_token_id"]) + ' ' + json_line(read_setting(file, "eos_token_id"));
  }

  ScratchFolder folder;
  Tokenizer tokenizer = Tokenizer::parse(bpe::byte_level_sample(), "tokenizer.json");
};

TEST_F(ModelWithEos, KeepsWhatWasMeant) {
  EXPECT_EQ(written("[261]", "262"), "[261] 262");
  EXPECT_EQ(written("[262,261]", "[261,10]"), "[262,261] [261,10]");
}

TEST_F(ModelWithEos, LosesStaleIds) {
  EXPECT_EQ(written("2", "2"), "261 261");
  EXPECT_EQ(written("2", "[261,2]"), "261 261");
  EXPECT_EQ(written("261", "2"), "261 261");
  EXPECT_EQ(written("[2,261]", "[262,50256]"), "261 [261,262]");
}

TEST_F(ModelWithEos, StopsAtAChosenOneToo) {
  EXPECT_EQ(written("261", "261", 261), "261 261");
  EXPECT_EQ(written("261", "261", 262), "[262,261] [262,261]");
}

TEST_F(ModelWithEos, RefusesWhatIsNoId) {
  EXPECT_THAT(refusal([&] { written(R"("</s>")", "261"); }),
              testing::HasSubstr("config.json: eos_token_id has"));
}

}  // namespace
}  // namespace keel
