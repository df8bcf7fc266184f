// The page on which people judge a comparison. Its markup, style and script are the files in page/.
#pragma once

#include <string>

#include "judge/comparison.h"

namespace keel {

// Needs no other file and no network, and holds nothing that tells the systems apart but their answers.
std::string judging_page(const Comparison& comparison, const std::string& question);

}  // namespace keel
