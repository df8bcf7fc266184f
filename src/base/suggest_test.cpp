#include "base/suggest.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

namespace keel {
namespace {

const std::vector<std::string> kKeys = {"lr", "steps", "warmup_steps", "weight_decay", "global_batch"};

TEST(NearestWord, FindsWhatWasMeant) {
  EXPECT_EQ(nearest_word("LR", kKeys), "lr");
  EXPECT_EQ(nearest_word("rl", kKeys), "lr");
  EXPECT_EQ(nearest_word("warm_up_step", kKeys), "warmup_steps");
  EXPECT_EQ(nearest_word("weight-decay", kKeys), "weight_decay");
}

TEST(NearestWord, OffersNothingFarFetched) {
  for (const std::string& word : {std::string(), std::string("colour"), std::string(1 << 20, 's')}) {
    EXPECT_EQ(nearest_word(word, kKeys), std::nullopt);
  }
  EXPECT_EQ(nearest_word("lr", {}), std::nullopt);
  EXPECT_EQ(nearest_word("quantize", {"quoting"}), std::nullopt);
  EXPECT_EQ(nearest_word("r", kKeys), std::nullopt);
  EXPECT_EQ(nearest_word("help", {"eval", "plan", "stop"}), std::nullopt);
}

RC_GTEST_PROP(NearestWord, UndoesOneSlipOfTheHand, (char letter)) {
  const std::string key = kKeys[*rc::gen::inRange<size_t>(1, kKeys.size())];
  const size_t at = *rc::gen::inRange<size_t>(0, key.size() - 1);
  std::string swapped = key;
  std::swap(swapped[at], swapped[at + 1]);
  for (const std::string& typed :
       {swapped, std::string(key).erase(at, 1), std::string(key).insert(at, 1, letter),
        std::string(key).replace(at, 1, 1, letter)}) {
    RC_ASSERT(nearest_word(typed, kKeys).value_or("") == key);
  }
}

TEST(ListChoices, ReadsAsASentence) {
  EXPECT_EQ(list_choices({}), "");
  EXPECT_EQ(list_choices({"1"}), "1");
  EXPECT_EQ(list_choices({"1", "3"}), "1 or 3");
  EXPECT_EQ(list_choices({"1", "3", "9"}), "1, 3 or 9");
}

}  // namespace
}  // namespace keel
