// What a job asks for.
#pragma once

#include "recipe/tables/job.h"

namespace keel {

struct JobRequest {
  JobRecipe job;  // with its name and nodes filled in, and the CPUs and memory unless they are left to others
  int64_t ranks_per_node = 1;
};

}  // namespace keel
