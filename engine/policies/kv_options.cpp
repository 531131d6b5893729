#include "engine/policies/kv_options.h"

#include <fmt/core.h>

#include <cassert>

#include "common/text.h"
#include "kernels/layer_cache.h"

namespace kvstress {

KvFormat kv_format_named(std::string_view name) {
  const KvTypeInfo* type = std::ranges::find(kKvTypes, name, &KvTypeInfo::name);
  assert(type != std::end(kKvTypes));
  return {static_cast<KvType>(type - kKvTypes), type->default_group};
}

KvChoice read_kv_options(Options& options, const KvFormat& of_run) {
  std::vector<std::string_view> names;
  for (const KvTypeInfo& type : kKvTypes) names.push_back(type.name);
  const std::string help =
      fmt::format("the cache's number type ({})",
                  join(std::vector<std::string>(names.begin(), names.end()), ", "));
  const bool is_named = options.text("kv", "that of --kv", help).has_value();
  KvFormat format = is_named ? kv_format_named(options.choice("kv", names, help)) : of_run;
  const std::string_view name = format.name();
  const int default_group = format.group;

  const auto refuse_unless = [&](bool applies, std::string_view key) {
    if (applies || !options.given(key)) return;
    options.refuse(is_named ? fmt::format("{} has no meaning with kv={}", key, name)
                            : fmt::format("{} has no meaning without a kv that takes it", key));
  };
  format.group =
      options
          .optional_integer("kv-group", "64, or 32 in KIVI", 1, 4096, "numbers that share a scale")
          .value_or(default_group);
  const int residual =
      options.integer("kv-residual", 128, 1, 1 << 16, "newest entries that KIVI keeps in f16");
  format.residual = format.is_kivi() ? residual : 0;
  format.scale =
      static_cast<float>(options.real("kv-scale", 1, 1e-9, 1e9, "what fp8 divides by first"));
  const bool from_answer =
      options.choice("kv-from", {"prompt", "answer"},
                     "from where entries are quantised; KIVI always waits for the answer") ==
      "answer";
  refuse_unless(default_group > 0, "kv-group");
  refuse_unless(format.is_kivi(), "kv-residual");
  refuse_unless(format.is_fp8(), "kv-scale");
  refuse_unless(is_named && format.type != KvType::kF32 && (from_answer || !format.is_kivi()),
                "kv-from");
  if (format.is_kivi() && (format.group % kPageSlots != 0 || residual % format.group != 0)) {
    options.refuse(fmt::format(
        "in KIVI, kv-group must be a multiple of {}, and kv-residual of kv-group", kPageSlots));
  }
  return {format, from_answer || format.is_kivi()};
}

}  // namespace kvstress
