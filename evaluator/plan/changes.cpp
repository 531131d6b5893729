#include "evaluator/plan/changes.h"

#include <fmt/core.h>

#include "common/lists.h"
#include "common/text.h"
#include "evaluator/settings/run_settings.h"

namespace kvstress {
namespace {

void compare(Changes& changes, std::string_view name, std::string_view before,
             std::string_view now) {
  if (before != now) add_new(changes, fmt::format("{}: {}, not {}", name, now, before));
}

std::string with_digest(std::string_view name, std::string_view digest) {
  return fmt::format("{} (digest {})", name, digest.substr(0, 12));
}

std::string pinned_name(const ModelIdentity& model) {
  return model.commit ? model.name + "@" + *model.commit : model.name;
}

void compare_models(Changes& changes, const Manifest& before, const Manifest& now) {
  const auto compare_part = [&](std::string_view part, std::string ModelIdentity::*digest) {
    const std::string& old_digest = before.model.*digest;
    const std::string& new_digest = now.model.*digest;
    if (old_digest.empty() || new_digest.empty() || old_digest == new_digest) return;
    compare(changes, part, with_digest(pinned_name(before.model), old_digest),
            with_digest(pinned_name(now.model), new_digest));
  };
  compare_part("model weights", &ModelIdentity::weights_sha256);
  compare_part("model config", &ModelIdentity::config_sha256);
  compare_part("tokenizer", &ModelIdentity::tokenizer_sha256);
  compare_part("the filler whose tokens a policy counts", &ModelIdentity::counted_filler_sha256);
  if (before.config.chat != now.config.chat) return;
  const auto template_of = [](const ModelIdentity& model) {
    return model.template_sha256.empty() ? "none" : "digest " + model.template_sha256.substr(0, 12);
  };
  compare(changes, "chat template", template_of(before.model), template_of(now.model));
}

void compare_tasks(Changes& changes, const TaskDescription& before, const TaskDescription& now) {
  const auto stops = [](const TaskDescription& of) { return of.metrics.at(0).is_anytime; };
  if (stops(before) != stops(now)) {
    compare(changes, "until-decided", stops(before) ? "on" : "off", stops(now) ? "on" : "off");
  } else if (names_in(before.metrics) != names_in(now.metrics)) {
    compare(changes, "the metrics of " + now.name, join(names_in(before.metrics), ","),
            join(names_in(now.metrics), ","));
  } else if (before.metrics != now.metrics) {
    changes.push_back(fmt::format("the metrics of {}", now.name));
  }
  if (before.data_digest.empty() || now.data_digest.empty()) return;
  compare(changes, "fewshot of " + now.name, std::to_string(before.fewshot),
          std::to_string(now.fewshot));
  if (before.data_digest == now.data_digest) return;
  compare(changes, (now.is_probe ? "filler of " : "data of ") + now.name,
          with_digest(before.data_source, before.data_digest),
          with_digest(now.data_source, now.data_digest));
}

// Defaults differ only if joining the runs would change what some cell means.
void compare_defaults(Changes& changes, const RunConfig& before, const RunConfig& now) {
  RunConfig joined = now;
  join_defaults(joined, before);
  const auto used = [](const RunConfig& defaults, const RunConfig& cells) {
    const std::vector<std::string> list = defaults_in_use(defaults.policy_defaults, cells);
    return list.empty() ? "none" : join(list, ", ");
  };
  if (used(joined, before) != used(before, before) || used(joined, now) != used(now, now))
    add_new(changes,
            fmt::format("policy_defaults: {}, not {}", used(now, now), used(before, before)));
}

void compare_endpoints(Changes& changes, const RunConfig& before, const RunConfig& now) {
  const auto model = [](const Endpoint& one) {
    return one.model.empty() ? "the default" : one.model;
  };
  for (const Endpoint& endpoint : now.endpoints) {
    const Endpoint* old = find_named(before.endpoints, endpoint.name);
    if (old == nullptr) continue;
    const std::string of = " of endpoint " + endpoint.name;
    compare(changes, "model" + of, model(*old), model(endpoint));
    compare(changes, "api" + of, to_string(old->api), to_string(endpoint.api));
    compare(changes, "extras" + of, old->extras ? "on" : "off", endpoint.extras ? "on" : "off");
    for (const Endpoint& other : before.endpoints) {
      const bool is_swapped = other.url == endpoint.url && other.model == endpoint.model;
      if (is_swapped) compare(changes, "the name of " + endpoint.url, other.name, endpoint.name);
    }
  }
}

}  // namespace

Changes changed_settings(const RunConfig& before, const RunConfig& now) {
  Changes changes = changed_values(before, now);
  compare_defaults(changes, before, now);
  compare_endpoints(changes, before, now);
  return changes;
}

Changes changed_inputs(const Manifest& before, const Manifest& now) {
  Changes changes;
  if (!before.is_only_predictions() && !now.is_only_predictions()) {
    changes = changed_settings(before.config, now.config);
    compare_models(changes, before, now);
  }
  for (const TaskDescription& old_task : before.tasks) {
    for (const TaskDescription& task : now.tasks) {
      if (task.name == old_task.name) compare_tasks(changes, old_task, task);
    }
  }
  return changes;
}

Changes changed_origins(const Manifest& before, const Manifest& now) {
  Changes changes;
  for (const Origin& old_origin : before.origins) {
    for (const Origin& origin : now.origins) {
      compare(changes, "build", old_origin.build, origin.build);
      compare(changes, "device", old_origin.device, origin.device);
      if (old_origin.device != origin.device) continue;
      const auto engine = [](const Origin& of) { return of.engine.empty() ? "native" : of.engine; };
      compare(changes, "engine", engine(old_origin), engine(origin));
      if (old_origin.asked_at != origin.asked_at) {
        add_new(changes,
                std::string(
                    "server: it answered at another time, and nothing shows that it is unchanged"));
      } else {
        compare(changes, origin.device == "cpu" ? "SIMD target or precision" : "GPU or precision",
                old_origin.simd, origin.simd);
      }
    }
  }
  return changes;
}

std::vector<std::string> rewritten_policies(const Manifest& before, const Manifest& now) {
  std::vector<std::string> specs;
  for (const auto& [spec, digest] : before.policy_sources) {
    const auto found = now.policy_sources.find(spec);
    if (found != now.policy_sources.end() && found->second != digest) specs.push_back(spec);
  }
  return specs;
}

Changes changed_addresses(const RunConfig& before, const RunConfig& now) {
  Changes changes;
  for (const Endpoint& endpoint : now.endpoints) {
    const Endpoint* old = find_named(before.endpoints, endpoint.name);
    if (old == nullptr) continue;
    compare(changes, "URL of endpoint " + endpoint.name, old->url, endpoint.url);
  }
  return changes;
}

std::string list_changes(const Changes& changes) {
  std::string text;
  for (const std::string& change : changes) text += "\n  " + change;
  return text;
}

}  // namespace kvstress
