// Finds the terms under which measured runs are most likely. Each kind's terms are drawn towards its
// parent's, and the default's towards the priors, so a kind with few runs stays close to the rest.
#pragma once

#include <span>

#include "plan/runs/run_model.h"

namespace keel {

// Gives each kind of device and framework among the runs terms of its own.
Calibration fit_calibration(std::span<const PublishedRun> runs);

// For Keel's own runs on processors that --cluster local measured. Gives only the device "cpu" and the
// framework "keel-cpu" terms, and fits only those that the measurement leaves open.
Calibration fit_processor(std::span<const PublishedRun> runs);

// Predicts each model's runs from a fit to all the other models' runs. Runs are of one model if they have the
// same depth and width, whoever measured them. Each fit starts from `whole`, the fit to all runs.
std::vector<RunPrediction> leave_one_model_out(std::span<const PublishedRun> runs, const Calibration& whole);

}  // namespace keel
