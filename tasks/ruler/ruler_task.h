// The tasks of RULER (Hsieh et al. 2024, arXiv:2404.06654), their caps and their metrics.
#pragma once

#include <array>

#include "tasks/task.h"

namespace kvstress {

inline constexpr std::array<std::string_view, 13> kRulerTasks = {"niah_single_1",
                                                                 "niah_single_2",
                                                                 "niah_single_3",
                                                                 "niah_multikey_1",
                                                                 "niah_multikey_2",
                                                                 "niah_multikey_3",
                                                                 "niah_multivalue",
                                                                 "niah_multiquery",
                                                                 "vt",
                                                                 "cwe",
                                                                 "fwe",
                                                                 "qa_1",
                                                                 "qa_2"};

enum class RulerKind { kNeedles, kVariables, kCommonWords, kFrequentWords, kDocuments };

std::optional<RulerKind> ruler_kind_of(std::string_view task);
int ruler_cap(RulerKind kind);

}  // namespace kvstress
