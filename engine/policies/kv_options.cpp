#include "engine/policies/kv_options.h"

#include <fmt/core.h>

#include <algorithm>

#include "common/lists.h"
#include "common/text.h"
#include "kernels/formats/block_format.h"
#include "kernels/layer_cache.h"

namespace kvstress {
namespace {

std::optional<KvFormat> read_type(Options& options, std::string_view key, std::string_view fallback,
                                  std::string_view help) {
  if (!options.text(key, fallback, help)) return std::nullopt;
  return kv_format_named(
      options.choice(key, list_of(kv_types(), [](const KvType& type) { return type.name; }), help));
}

// Whether it is a layer, a range such as 3-5, firstN, lastN, sliding or none.
bool add_skipped(std::string_view item, SkippedLayers& skipped) {
  const auto most = static_cast<int64_t>(skipped.listed.size());
  const auto number = [&](std::string_view digits) {
    const bool is_plain = digits.find_first_not_of("0123456789") == std::string_view::npos;
    return is_plain ? std::min(parse_integer(digits).value_or(-1), most + 1) : -1;
  };
  if (item == "sliding" || item == "none") {
    skipped.sliding |= item == "sliding";
    skipped.of_type &= item != "none";
    return true;
  }
  if (item.starts_with("last")) {
    const int64_t count = number(item.substr(4));
    skipped.last = std::max(skipped.last, static_cast<int>(count));
    return count > 0 && count <= most;
  }
  const size_t dash = item.find('-');
  const bool from_start = item.starts_with("first");
  const int64_t first = from_start ? 0 : number(item.substr(0, dash));
  const int64_t last = from_start                       ? number(item.substr(5)) - 1
                       : dash == std::string_view::npos ? first
                                                        : number(item.substr(dash + 1));
  if (first < 0 || last < first || last >= most) return false;
  for (int64_t layer = first; layer <= last; ++layer) skipped.listed.set(layer);
  return true;
}

SkippedLayers read_skipped(Options& options) {
  SkippedLayers skipped;
  const std::optional<std::string> typed =
      options.text("kv-skip", "those that the type's engine skips",
                   "layers left in the run's type, such as 0/5-7/last2/sliding");
  if (!typed) return skipped;
  for (const std::string& item : split(ascii_lower(*typed), '/')) {
    if (add_skipped(item, skipped)) continue;
    options.refuse(
        fmt::format("kv-skip takes layers below {}, ranges such as 5-7, firstN, lastN, sliding and "
                    "none, joined by /, not \"{}\"",
                    skipped.listed.size(), item));
  }
  return skipped;
}

}  // namespace

bool names_kv_type(const Options& options) {
  return options.given("kv") || options.given("kv-keys") || options.given("kv-values");
}

KvChoice read_kv_options(Options& options, const KvFormat& of_run) {
  const auto both = read_type(options, "kv", "that of --kv",
                              "the cache's number type; see `kvstress list number-types`");
  const auto keys = read_type(options, "kv-keys", "that of kv", "the keys' number type");
  const auto values = read_type(options, "kv-values", "that of kv", "the values' number type");
  const bool is_named = both || keys || values;
  KvFormat format = of_run;
  format.keys = keys.value_or(both.value_or(of_run)).keys;
  format.values = values.value_or(both.value_or(of_run)).values;
  if (format.keys->residual != format.values->residual) {
    options.refuse(fmt::format("keys in {} and values in {} cannot share a residual",
                               format.keys->name, format.values->name));
  }
  const auto any_part = [&](auto holds) { return holds(*format.keys) || holds(*format.values); };

  format.rotate = !options.text("kv-rotate", "as in the type's engine",
                                "whether a Hadamard rotation comes first (on, off)")
                      ? Rotate::kAsItsEngine
                  : options.flag("kv-rotate", true, "") ? Rotate::kOn
                                                        : Rotate::kOff;
  format.skipped = read_skipped(options);
  const std::optional<int> group = options.optional_integer("kv-group", "64, or 32 in KIVI", 1,
                                                            4096, "numbers that share a scale");
  format.residual_entries = options.integer("kv-residual", 128, 1, 1 << 16,
                                            "newest entries that KIVI and quanto do not quantise");
  const std::optional<double> scale = options.optional_real(
      "kv-scale", "1, or the checkpoint's", 1e-9, 1e9, "what fp8 and nvfp4 divide by first");
  const bool from_answer =
      options.choice("kv-from", {"prompt", "answer"},
                     "from where entries are quantised; KIVI and quanto wait for the answer") ==
      "answer";
  // A key that repeats its default makes no other format.
  if (any_part([&](const BlockFormat& type) { return type.takes_group && group != type.block; }))
    format.group = group;
  if (scale && (*scale != 1 || any_part([](const BlockFormat& type) {
        return type.layer_scale == LayerScale::kCheckpoint;
      }))) {
    format.scale = static_cast<float>(*scale);
  }

  const auto refuse_unless = [&](bool applies, std::string_view key) {
    if (applies || !options.given(key)) return;
    options.refuse(is_named ? fmt::format("{} has no meaning with kv={}", key, format.name())
                            : fmt::format("{} has no meaning without a kv that takes it", key));
  };
  const bool has_residual = format.residual() != Residual::kNone;
  const bool is_narrow = any_part([](const BlockFormat& type) { return type.bits < 32; });
  refuse_unless(any_part([](const BlockFormat& type) { return type.takes_group; }), "kv-group");
  refuse_unless(
      any_part([](const BlockFormat& type) { return type.layer_scale != LayerScale::kNone; }),
      "kv-scale");
  refuse_unless(any_part([](const BlockFormat& type) { return type.is_quantised(); }), "kv-rotate");
  refuse_unless(has_residual, "kv-residual");
  refuse_unless(is_named, "kv-skip");
  refuse_unless(is_named && is_narrow && (from_answer || !has_residual), "kv-from");
  if (const int block = format.group.value_or(format.keys->block);
      format.is_kivi() && (block % kPageSlots != 0 || format.residual_entries % block != 0)) {
    options.refuse(fmt::format(
        "in KIVI, kv-group must be a multiple of {}, and kv-residual of kv-group", kPageSlots));
  }
  return {format, from_answer || has_residual};
}

}  // namespace kvstress
