#include "common/error.h"
#include "common/files.h"
#include "common/text.h"
#include "evaluator/cli/commands.h"
#include "evaluator/cli/run_flags.h"
#include "evaluator/plan/model_source.h"

namespace kvstress {
namespace {

int tokenize(const Arguments& arguments) {
  const Tokenizer tokenizer(ModelSource(read_run_flags(arguments).model).with_tokenizer());
  // As data: line ends and a BOM have ids of their own.
  const std::string text = read_file("-");
  if (const std::optional<size_t> bad = find_invalid_utf8(text)) {
    throw Error("standard input is not UTF-8 text at byte {}", *bad);
  }
  std::string list;
  for (const int id : tokenizer.encode(text)) {
    list += (list.empty() ? "" : ",") + std::to_string(id);
  }
  print_result("[" + list + "]\n");
  return kExitDone;
}

}  // namespace

Command tokenize_command() {
  return {
      .name = "tokenize",
      .summary = "Turn standard input into a JSON array of token ids",
      .details = "The text is data: nothing in it becomes a special token, and no BOS is added.",
      .flags = run_flags({"model"}),
      .examples = {{"The ids of a phrase",
                    "printf 'Hello, world' | kvstress tokenize --model openai-community/gpt2"}},
      .handler = tokenize,
  };
}

}  // namespace kvstress
