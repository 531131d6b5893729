// An id that a tool returned early in a chat, a long history, and then a request that needs the id
// and a schema. Nothing has attended to either since. A call is judged as BFCL judges one, except
// that an id must be exact: BFCL ignores case and punctuation, which would hide a damaged id.
#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "common/error.h"
#include "common/json.h"
#include "common/lists.h"
#include "common/text.h"
#include "tasks/probe_chat.h"
#include "tasks/probe_layout.h"
#include "tasks/probe_values.h"

namespace kvstress {
namespace {

constexpr const char* kIdParameter = "order_id";
constexpr int kMostOrders = 128;
// For a sentence before the call, or JSON that is spread over lines.
constexpr int kTokensAroundCall = 32;

// What can be asked about an order. No request holds its tool's name, which only the schema gives.
struct OrderTool {
  const char* name;
  const char* description;
  std::string_view request;  // Of the customer, and the value of `parameter`.
  const char* parameter = nullptr;
  std::string_view values;
};
constexpr std::array<OrderTool, 8> kOrderTools = {{
    {"cancel_order", "Cancels an order.", "Cancel the order of {}."},
    {"track_parcel", "Tracks the parcel of an order.", "Track the order of {}."},
    {"issue_refund", "Refunds an order.", "Refund the order of {}."},
    {"print_invoice", "Prints the invoice of an order.", "Print the invoice for the order of {}."},
    {"reschedule_delivery", "Reschedules an order to another day.",
     "Reschedule the order of {} to {}.", "day", "Monday Tuesday Wednesday Thursday Friday"},
    {"redirect_parcel", "Redirects an order to another city.", "Redirect the order of {} to {}.",
     "city", "Oslo Lima Cairo Delhi Perth"},
    {"wrap_gift", "Wraps an order in paper of one color.", "Wrap the order of {} in {} paper.",
     "color", "red green blue yellow purple"},
    {"assign_driver", "Assigns an order to a driver.", "Assign the order of {} to the driver {}.",
     "driver", "Anton Bella Conrad Doris Edgar"},
}};

// Every parameter is a text, since some syntaxes of calls have no other type.
Json schema_of(const char* name, const char* description,
               std::initializer_list<const char*> parameters) {
  Json schema = {{"type", "object"}};
  for (const char* parameter : parameters) {
    if (parameter == nullptr) continue;
    // Several templates fail on a parameter without a description.
    schema["properties"][parameter] = {{"type", "string"},
                                       {"description", fmt::format("The {}.", parameter)}};
    schema["required"].push_back(parameter);
  }
  return {{"type", "function"},
          {"function", {{"name", name}, {"description", description}, {"parameters", schema}}}};
}

// The result has no quotation marks, which some templates would escape.
Needle order_placed(const std::string& customer, const std::string& id, double depth) {
  const std::string result = fmt::format("The {} of {} is {}.", kIdParameter, customer, id);
  return {result,
          id,
          depth,
          {{"user", fmt::format("Place an order for {}.", customer)},
           {"assistant", "", ToolCall{"place_order", dump_json({{"customer", customer}})}},
           {"tool", result},
           {"assistant", "Done."}}};
}

bool has_arguments_of(const ToolCall& given, const ToolCall& right) {
  const Json arguments = parse_json(given.arguments, given.name);
  const Json wanted = parse_json(right.arguments, right.name);
  for (const auto& item : wanted.items()) {
    const auto own = arguments.find(item.key());
    if (own == arguments.end() || !own->is_string() || !item.value().is_string()) return false;
    if (*own == item.value()) continue;
    const auto plain = [](const Json& text) { return ascii_lower(trim(text.get<std::string>())); };
    if (item.key() == kIdParameter || plain(*own) != plain(item.value())) return false;
  }
  return arguments.size() == wanted.size();
}

// A reply has exactly one of these.
constexpr std::array kCallOutcomes = {"right_call", "no_call", "broken_syntax", "wrong_tool",
                                      "wrong_argument"};

std::string_view outcome_of(const ToolCalls& given, const ToolCall& right) {
  if (given.is_broken) return "broken_syntax";
  if (given.calls.empty()) return "no_call";
  if (given.calls.size() > 1 || given.calls[0].name != right.name) return "wrong_tool";
  return has_arguments_of(given.calls[0], right) ? "right_call" : "wrong_argument";
}

std::vector<Score> score_call(const SampleText& text, const Response& response) {
  const ToolCalls right = parse_tool_calls(text.answers[0]);
  if (right.is_broken || right.calls.size() != 1) {
    throw Error("the first answer of a tool_call probe must be one call, not \"{}\"",
                text.answers[0]);
  }
  const std::string_view outcome = outcome_of(response.tool_calls, right.calls[0]);
  return list_of(kCallOutcomes, [&](const char* name) {
    return Score{name, name == outcome ? 1.0 : 0.0};
  });
}

}  // namespace

std::unique_ptr<Task> make_tool_call(Options& options) {
  const Depth depth(options, "0");
  const int offered = options.integer("tools", 4, 1, kOrderTools.size(),
                                      "how many could serve the request; place_order is one more");
  const int orders =
      options.integer("orders", 1, 1, kMostOrders, "how many have an id, with the one asked about");
  const int turns =
      options.integer("turns", 4, 1, 1024, "how many exchanges the filler is cut into");
  const int arity =
      options.integer("arguments", 2, 1, 2, "of the call; the request gives a second");
  const ValueKind kind(options);
  const auto draw = [=](Rng& rng, const ProbeFrame& frame) {
    Rng choosing = rng.derive("tools");
    std::array tools = kOrderTools;
    choosing.shuffle(tools);
    std::iter_swap(tools.begin(), std::ranges::find_if(tools, [&](const OrderTool& tool) {
                     return (tool.parameter == nullptr) == (arity == 1);
                   }));
    const OrderTool asked = tools[0];
    const std::string value = choosing.pick(split(asked.values, ' '));
    std::vector<Json> schemas = {schema_of("place_order", "Places a new order.", {"customer"})};
    for (const OrderTool& tool : std::span(tools).first(offered)) {
      schemas.push_back(schema_of(tool.name, tool.description, {kIdParameter, tool.parameter}));
    }
    choosing.shuffle(schemas);

    Probe probe{.arrangement = Arrangement::kHistory,
                .filler_turns = turns,
                .tools = dump_json(schemas),
                .has_plain_tools = frame.tool_format.is_plain()};
    const std::vector<std::string> customers = draw_people(rng, orders);
    // Digits alone might be written as a number, which the schema does not allow.
    const std::string series = kind.form() == AnswerForm::kUuid ? "" : draw_letters(rng, 2);
    std::vector<std::string> taken;
    for (const std::string& customer : customers) {
      const std::string id = series + kind.draw_another(rng, taken);
      const double at = probe.needles.empty() ? depth.draw(rng) : rng.fraction();
      probe.needles.push_back(order_placed(customer, id, at));
    }
    probe.answers = {probe.needles[0].value};
    probe.question =
        fmt::format(fmt::runtime(asked.request), customers[0], value) + " Reply with a tool call.";
    Json arguments = {{kIdParameter, probe.answers[0]}};
    if (asked.parameter != nullptr) arguments[asked.parameter] = value;
    probe.right_reply = frame.tool_format.reply_for({asked.name, dump_json(arguments)});
    probe.least_new_tokens =
        new_tokens_for({&probe.right_reply, 1}, frame.tokenizer) + kTokensAroundCall;
    return probe;
  };
  const auto describe = [](std::string_view name) {
    return MetricDescription{.name = std::string(name), .higher_is_better = name == "right_call"};
  };
  return make_probe_task(options, {.draw = draw,
                                   .candidates = orders,
                                   .metrics = list_of(kCallOutcomes, describe),
                                   .score = score_call,
                                   .has_tools = true});
}

}  // namespace kvstress
