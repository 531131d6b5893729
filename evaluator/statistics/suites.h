// Which of a run's tasks are averaged, and with what weights.
#pragma once

#include <vector>

#include "evaluator/statistics/scoreboard.h"

namespace kvstress {

// RULER's average is the mean of its 13 tasks at one length. LongBench's is the mean of its six
// categories, each the mean of its tasks. Part of either, and any other tasks, get a plain mean.
std::vector<SuiteScores> score_suites(const Report& report, const Scorekeeper& keeper);

}  // namespace kvstress
