#include "recipe/corpus_keys.h"

#include "base/encoding.h"

namespace keel {

CorpusOptions read_corpus_options(const TableReader& source, const std::string& source_name) {
  CorpusOptions options;
  options.source = source_name;
  choose_format(options, source.choice("format", corpus_format_choices()).value_or(options.format));
  options.encoding = source.string("encoding").value_or(options.encoding);
  if (const std::string problem = encoding_name_problem(options.encoding); !problem.empty())
    source.reject("encoding", problem);
  options.document = source.choice("document", corpus_documents()).value_or(options.document);
  options.fields = source.strings("field").value_or(options.fields);
  options.join = source.string("join", /*may_be_empty=*/true).value_or(options.join);
  options.delimiter = source.choice("delimiter", corpus_delimiters()).value_or(options.delimiter);
  options.quoting = source.choice("quoting", corpus_quotings()).value_or(options.quoting);
  options.filter = source.string_lists("filter");
  options.split_by = source.string("split_by").value_or("");
  options.group_by = source.string("group_by").value_or("");
  options.skip_bad_records = source.boolean("skip_bad_records").value_or(false);
  return options;
}

}  // namespace keel
