#include "evaluator/plan/window.h"

#include "common/error.h"

namespace kvstress {

std::optional<std::string> check_window(std::string_view subject, int64_t tokens,
                                        const ModelConfig& model, std::string_view model_name,
                                        bool beyond_window) {
  if (tokens <= model.max_positions) return std::nullopt;
  std::string excess =
      fmt::format("{} is beyond the {} positions of {}", subject, model.max_positions, model_name);
  if (!model.rotary) throw Error("{}, which are learned and cannot be extended", excess);
  if (!beyond_window) throw Error("{}; --beyond-window goes on regardless", excess);
  return excess;
}

}  // namespace kvstress
