// The readers, one a format.
#pragma once

#include "simulate/workload/builder.h"
#include "simulate/workload/columns.h"
#include "simulate/workload/lines.h"

namespace keel::sim {

inline constexpr std::string_view kSacctCommand =
    "sacct -aDP -S START -o "
    "JobID,User,Account,Partition,QOS,Submit,Eligible,Start,End,Elapsed,Timelimit,State,AllocTRES";

void read_swf(Lines& lines, WorkloadBuilder& builder);
void read_lsb_acct(Lines& lines, WorkloadBuilder& builder);
void read_sacct_json(Lines& lines, WorkloadBuilder& builder);
// CSV, or sacct's text.
void read_table(Lines& lines, WorkloadBuilder& builder);
// The rows after a header of sacct, which quotes nothing.
void read_sacct_rows(Lines& lines, std::string_view delimiter, const Columns& columns,
                     WorkloadBuilder& builder);

}  // namespace keel::sim
