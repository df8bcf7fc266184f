// libFuzzer's entry point, for the fuzzers whose input may be refused.
#pragma once

#include <cstdint>
#include <string_view>

#include "base/error.h"

namespace keel {

// Each fuzzer defines it. It passes if it returns or throws InputError.
void fuzz(std::string_view input);

// For the checks that follow once the input has been accepted, where a refusal is a fault.
void must_accept(const auto& check) {
  try {
    check();
  } catch (const InputError& error) {
    fail("an accepted input was then refused: {}", error.what());
  }
}

}  // namespace keel

// NOLINTNEXTLINE(misc-definitions-in-headers): a fuzzer is one source file
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) try {
  keel::fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
} catch (const keel::InputError&) {
  return 0;
}
