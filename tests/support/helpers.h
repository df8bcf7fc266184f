// What the C++ tests share: a scratch folder and a way to read a refusal.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "base/error.h"
#include "support/scratch_folder.h"

namespace keel {

// The message of the InputError that `action` throws. Fails the test if it throws none.
template <class Action>
std::string refusal(Action&& action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  ADD_FAILURE() << "the input was accepted";
  return {};
}

}  // namespace keel
