// The one list of policies. It feeds `list`, error messages and the tests that all policies share.
#include "engine/policies/policy.h"

namespace kvstress {

using MakeScorer = std::unique_ptr<Scorer>(Options&);
MakeScorer make_scissorhands, make_streamingllm, make_h2o, make_tova, make_snapkv, make_knorm,
    make_keydiff;

std::span<const PolicyEntry> all_policies() {
  static constexpr PolicyEntry kPolicies[] = {
      {"full", "Keeps everything: the reference of every run", "", nullptr},
      {"scissorhands", "Keeps what many recent queries gave more than an even share",
       "Liu et al. 2023, arXiv:2305.17118", make_scissorhands},
      {"streamingllm", "Keeps the first few tokens and the newest",
       "Xiao et al. 2023, arXiv:2309.17453", make_streamingllm},
      {"h2o", "Keeps the newest tokens and those with the most attention so far",
       "Zhang et al. 2023, arXiv:2306.14048", make_h2o},
      {"tova", "Keeps what the last query attends to", "Oren et al. 2024, arXiv:2401.06104",
       make_tova},
      {"snapkv", "Keeps what the last queries attend to, with its neighbours",
       "Li et al. 2024, arXiv:2404.14469", make_snapkv},
      {"knorm", "Keeps the shortest keys", "Devoto et al. 2024, arXiv:2406.11430", make_knorm},
      {"keydiff", "Keeps the keys least like the mean key", "Park et al. 2025, arXiv:2504.15364",
       make_keydiff},
  };
  return kPolicies;
}

}  // namespace kvstress
