// tokenizer-probe FOLDER: lets tests compare all that a tokenizer does with the `tokenizers` library. Each
// line of standard input is a JSON string to encode and then decode, or an array of ids to decode.
#include <iostream>

#include "base/error.h"
#include "base/json.h"
#include "text/tokenizer/tokenizer.h"

int main(int argc, char** argv) try {
  if (argc != 2) keel::refuse("usage: tokenizer-probe FOLDER");
  std::ios::sync_with_stdio(false);
  const keel::Tokenizer tokenizer = keel::Tokenizer::load(argv[1]);
  keel::Encoder encoder(tokenizer);
  for (std::string line; std::getline(std::cin, line);) {
    const keel::Json request = keel::parse_json(line, "standard input");
    std::vector<keel::TokenId> ids;
    if (request.is_string()) {
      encoder.encode(request.get_ref<const std::string&>(), ids);
    } else {
      request.get_to(ids);
    }
    keel::print_json({ids, tokenizer.decode(ids), tokenizer.decode(ids, false)});
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return keel::exit_status(error);
}
