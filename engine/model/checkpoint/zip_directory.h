// Where the members of an uncompressed zip archive lie, so that they can be read in place. libzip
// does not tell that.
#pragma once

#include <map>
#include <string>

#include "engine/model/checkpoint/stored_tensor.h"

namespace kvstress {

struct FileRange {
  uint64_t offset = 0;
  uint64_t bytes = 0;
};

// By name. Refuses compressed members, which torch.save never writes.
std::map<std::string, FileRange> read_zip_directory(const WeightsFile& file);

}  // namespace kvstress
