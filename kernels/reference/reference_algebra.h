#pragma once

#include <memory>

#include "kernels/algebra.h"

namespace kvstress {

std::unique_ptr<Algebra> make_reference_algebra();

}  // namespace kvstress
