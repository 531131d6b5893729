// `analyze`: what goes on inside a model's layers on a text, and whether the premises of eviction
// hold there.
#pragma once

#include <functional>
#include <string>

#include "evaluator/tools/analyze/request.h"

namespace kvstress {

struct AnalysisListener {
  std::function<void(std::string_view)> notice;
  // The model being read, the share of all the work that is done, and which passage it is.
  std::function<void(std::string_view, double, std::string_view)> progress;
};

// The finding, as docs/schemas/analysis.schema.json describes it. Whatever is wrong with the
// request, a model or the text throws before any passage is read.
Json run_analysis(const AnalysisRequest& request, const AnalysisListener& listener);

// What it is stored under. Unless the request names it, other settings give another name.
std::string analysis_name(const AnalysisRequest& request, const Json& finding);

}  // namespace kvstress
