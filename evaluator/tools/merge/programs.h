// Keeps apart the cells of the programs that a merge joins: the engine, servers, and whatever made
// predictions. Each has a `full` of its own, and may have a method of another's name.
#pragma once

#include <span>

#include "evaluator/tools/merge/merge.h"

namespace kvstress {

// Renames the cells in the sources' plans and records, so that a policy's name belongs to one
// program and a record's `reference` is the `full` of its own. The engine keeps its names. Others
// get `@` and their source's name where theirs are taken, as in `full@kvpress`.
//
// The first source is the run in `--out` if `extends` is set. Returns whether that one has changed.
bool separate_programs(std::span<MergeSource> sources, bool extends);

}  // namespace kvstress
