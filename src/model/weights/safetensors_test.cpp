#include "model/weights/safetensors.h"

#include <cmath>
#include <random>

#include "model/weights/weight_source.h"
#include "support/helpers.h"

namespace keel {
namespace {

using testing::HasSubstr;

std::string file_with(const std::string& header, size_t data_bytes) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), 8) + header + std::string(data_bytes, '\0');
}

TEST(Safetensors, RefusesAHeaderThatDoesNotDescribeTheBytes) {
  const ScratchFolder folder;
  const auto message = [&](const std::string& entries, size_t data_bytes) {
    return refusal(
        [&] { SafetensorsFile(folder.write("a.safetensors", file_with("{" + entries + "}", data_bytes))); });
  };
  const std::string good = R"("a": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]})";
  EXPECT_THAT(message(good, 7), HasSubstr("truncated"));
  EXPECT_THAT(message(good, 9), HasSubstr("too long"));
  EXPECT_THAT(message(good + R"(, "b": {"dtype": "F32", "shape": [2], "data_offsets": [4, 12]})", 12),
              HasSubstr("overlap"));
  EXPECT_THAT(message(R"("a": {"dtype": "F16", "shape": [2], "data_offsets": [0, 8]})", 8),
              HasSubstr("not [2] of F16"));
  EXPECT_THAT(
      message(R"("a": {"dtype": "F32", "shape": [4294967296, 4294967296], "data_offsets": [0, 0]})", 0),
      HasSubstr("has 0 bytes"));
  EXPECT_THAT(message(R"("a": {"dtype": "F32", "shape": [-2], "data_offsets": [0, 8]})", 8),
              HasSubstr("lacks a valid"));
  EXPECT_THAT(message(R"("a": 3)", 0), HasSubstr("lacks a valid"));
}

TEST(Safetensors, AnyChangedByteIsRefusedOrHarmless) {
  const ScratchFolder folder;
  const std::string clean = safetensors_header({tensor_heading("a", {3, 4}, DType::kFloat16),
                                                tensor_heading("b", {5}, DType::kFloat16)}) +
                            std::string(34, '\0');
  std::mt19937 random(1);
  int refused = 0;
  for (int trial = 0; trial < 500; ++trial) {
    std::string bytes = clean;
    bytes[random() % bytes.size()] = "0159[]{},:\"-eF\xFF"[random() % 15];
    try {
      const SafetensorsFile file(folder.write("a.safetensors", bytes));
      for (const auto& [name, tensor] : file.tensors())
        EXPECT_LE(tensor.offset + tensor.bytes, std::ssize(bytes));
    } catch (const InputError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 250);
}

TEST(DType, EveryFiniteHalfSurvivesWideningAndNarrowing) {
  for (const DType dtype : {DType::kFloat16, DType::kBfloat16}) {
    for (uint32_t bits = 0; bits <= UINT16_MAX; ++bits) {
      const auto stored = static_cast<uint16_t>(bits);
      float number = 0;
      uint16_t again = 0;
      to_float32(dtype, &stored, {&number, 1});
      ASSERT_EQ(from_float32(dtype, {&number, 1}, &again), std::isfinite(number));
      if (std::isfinite(number)) ASSERT_EQ(again, stored);
    }
  }
  uint16_t half = 0;
  EXPECT_TRUE(from_float32(DType::kFloat16, std::vector{65519.0F}, &half));
  EXPECT_FALSE(from_float32(DType::kFloat16, std::vector{-65520.0F}, &half));
}

TEST(RandomWeights, DependOnlyOnSeedNameAndIndex) {
  const Part part{.name = "a", .rows = 5, .columns = 7, .init_std = 1};
  const std::vector<float> all = random_weights(1)->read_box(part, whole(part));
  EXPECT_THAT(random_weights(1)->read_box(part, {3, 2, 4, 1}), testing::ElementsAre(all[25], all[32]));
  EXPECT_NE(random_weights(2)->read_box(part, {3, 2, 4, 1})[0], all[25]);
}

}  // namespace
}  // namespace keel
