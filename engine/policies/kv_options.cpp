#include "engine/policies/kv_options.h"

#include <fmt/core.h>

#include "kernels/layer_cache.h"

namespace kvstress {

KvChoice read_kv_options(Options& options) {
  std::vector<std::string_view> names;
  for (const KvTypeInfo& type : kKvTypes) names.push_back(type.name);
  const std::string name = options.choice("kv", names, "the cache's number type");
  const size_t index = std::find(names.begin(), names.end(), name) - names.begin();

  KvFormat format{static_cast<KvType>(index)};
  const auto refuse_unless = [&](bool applies, std::string_view key) {
    if (!applies && options.given(key))
      options.refuse(fmt::format("{} has no meaning with kv={}", key, name));
  };
  format.group =
      options
          .optional_integer("kv-group", "64, or 32 in KIVI", 1, 4096, "numbers that share a scale")
          .value_or(kKvTypes[index].default_group);
  const int residual =
      options.integer("kv-residual", 128, 1, 1 << 16, "newest entries that KIVI keeps in f16");
  format.residual = format.is_kivi() ? residual : 0;
  format.scale =
      static_cast<float>(options.real("kv-scale", 1, 1e-9, 1e9, "what fp8 divides by first"));
  const bool from_answer =
      options.choice("kv-from", {"prompt", "answer"},
                     "from where entries are quantised; KIVI always waits for the answer") ==
      "answer";
  refuse_unless(kKvTypes[index].default_group > 0, "kv-group");
  refuse_unless(format.is_kivi(), "kv-residual");
  refuse_unless(format.is_fp8(), "kv-scale");
  refuse_unless(format.type != KvType::kF32 && (from_answer || !format.is_kivi()), "kv-from");
  if (format.is_kivi() && (format.group % kPageSlots != 0 || residual % format.group != 0)) {
    options.refuse(fmt::format(
        "in KIVI, kv-group must be a multiple of {}, and kv-residual of kv-group", kPageSlots));
  }
  return {format, from_answer || format.is_kivi()};
}

}  // namespace kvstress
