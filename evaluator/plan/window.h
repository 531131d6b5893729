// A length against a model's positions, for work that has no task to check it.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "engine/model/config.h"

namespace kvstress {

// Throws if `tokens` do not fit, unless the model is rotary and `beyond_window` is set: the result
// is then a warning. `subject` names them, as in "length 4096".
std::optional<std::string> check_window(std::string_view subject, int64_t tokens,
                                        const ModelConfig& model, std::string_view model_name,
                                        bool beyond_window);

}  // namespace kvstress
