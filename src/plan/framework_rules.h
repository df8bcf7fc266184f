// The layouts that another framework would refuse to start. Keel's own rules are those of check_layout.
#pragma once

#include "plan/cost/framework.h"
#include "plan/cost/job.h"

namespace keel {

// Each gives the first rule that is broken, in words that follow the framework's name, or else nullptr.
const char* broken_tensor_rule(const Framework& framework, const ModelSpec& spec, int64_t tensor);
// Of the layout's degrees alone. If they break none, some layout with these degrees breaks none.
const char* broken_degree_rule(const Framework& framework, const ModelSpec& spec, int64_t global_batch,
                               const Strategy& layout);
// Of a pipeline's schedule and chunks.
const char* broken_chunk_rule(const Framework& framework, int64_t blocks, const Strategy& layout);
// Of all choices but the degrees.
const char* broken_choice_rule(const Framework& framework, const TrainingJob& job, const Strategy& layout);

}  // namespace keel
