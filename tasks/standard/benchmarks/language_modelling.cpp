// The benchmarks that score running text.
#include <algorithm>
#include <array>

#include "common/error.h"
#include "common/text.h"
#include "tasks/standard/benchmark.h"
#include "tasks/standard/python_text.h"
#include "tokenizer/chat.h"

namespace kvstress {
namespace {

Item word_lambada_openai(const Record& record, const Record& /*label*/) {
  const std::string text = record.text("text");
  const size_t space = text.rfind(' ');
  if (space == std::string::npos) record.at("text").refuse("a passage needs at least two words");
  return {.context = text.substr(0, space), .choices = {text.substr(space)}};
}

using Replacement = std::array<std::string_view, 2>;

void replace_each(std::string& text, std::initializer_list<Replacement> replacements) {
  for (const auto& [from, to] : replacements) text = python::replace(text, from, to);
}

// "( a )" becomes "(a)". Each opening mark pairs with the next closing one, however far that is.
std::string tighten(std::string_view text, char open, char close) {
  std::string out;
  for (size_t start = text.find(open); start != std::string_view::npos; start = text.find(open)) {
    const size_t end = text.find(close, start + 1);
    if (end == std::string_view::npos) break;
    out.append(text.substr(0, start + 1));
    out.append(python::strip(text.substr(start + 1, end - start - 1))).push_back(close);
    text.remove_prefix(end + 1);
  }
  return out.append(text);
}

// Undoes the corpus's tokenisation by lm-eval's steps, whose order matters.
std::string detokenize(std::string text) {
  replace_each(text, {{"s '", "s'"}});
  // lm-eval meant a pattern here, but writes the pattern's own characters in place of the digit.
  for (size_t at = text.find("/' "); at != std::string::npos; at = text.find("/' ", at + 1)) {
    if (at + 4 < text.size() && is_ascii_digit(text[at + 3]) && text[at + 4] == '/') {
      text.replace(at + 2, 2, "[0-9]");
      at += 7;
    }
  }
  replace_each(text, {{" @-@ ", "-"}, {" @,@ ", ","}, {" @.@ ", "."}});
  for (const char mark : std::string_view(":;.!?,")) {
    text = python::replace(text, std::string{' ', mark, ' '}, std::string{mark, ' '});
  }
  for (const std::string_view pair : {"()", "[]", "{}", "\"\"", "''"}) {
    text = tighten(text, pair[0], pair[1]);
  }
  replace_each(text,
               {{"= = = =", "===="}, {"= = =", "==="}, {"= =", "=="}, {" \u00B0 ", "\u00B0"}});
  replace_each(text, {{" \n", "\n"}, {"\n ", "\n"}, {" N ", " 1 "}, {" 's", "'s"}});
  return text;
}

Item page_of(const Record& record, const Record& /*label*/) {
  const std::string page = record.text("page");
  if (python::strip(page).empty()) record.at("page").refuse("the page is blank");
  return {.context = page};
}

bool is_title(std::string line) {
  replace_each(line, {{"= = =", "==="}, {"= =", "=="}});
  const std::string_view bare = python::strip(line);
  return bare.starts_with("= ") && bare.ends_with(" =");
}

// The publisher's file is running text, in which a page starts at each top-level heading.
bool read_pages(const DataFile& file, Split& into) {
  if (file.extension() != ".raw" && file.extension() != ".txt") return false;
  const std::vector<std::string> lines = split(read_data_text(file), '\n');
  size_t first = 0;
  for (size_t end = 1; end <= lines.size(); ++end) {
    if (end < lines.size() && !is_title(lines[end])) continue;
    std::string page = join(std::span(lines).subspan(first, end - first), "\n");
    if (!python::strip(page).empty()) {
      into.items.push_back({.context = std::move(page),
                            .place = fmt::format("{}, line {}", file.name(), first + 1)});
    }
    first = end;
  }
  return true;
}

class PageSet final : public ItemSet {
 public:
  PageSet(const BenchmarkData& data, const TaskSetup& setup, int window)
      : ItemSet(data.load(setup), data.keys(), setup),
        tokenizer_(setup.format->tokenizer()),
        window_(window) {}

 private:
  // Words and bytes are those of the page before it is detokenised.
  std::vector<Score> score_item(const Item& item,
                                std::span<const Response> responses) const override {
    double total = 0;
    for (const Response& response : responses) total += response.choices.at(0).loglikelihood;
    const std::string& page = item.context;
    const auto words = static_cast<double>(python::count_pieces_between_spaces(page));
    const auto bytes = static_cast<double>(page.size());
    return {{"word_perplexity", total, words},
            {"byte_perplexity", total, bytes},
            {"bits_per_byte", total, bytes}};
  }

  // Each token is scored once. Only the last window, which is filled from the left, has more than
  // one token of context.
  Sample word(const Item& item, std::span<const Item* const> /*examples*/) const override {
    Sample sample{.text = {.context = detokenize(item.context)}};
    std::vector<int> ids = tokenizer_.encode_with_prefix(sample.text.context);
    ids.insert(ids.begin(), tokenizer_.conditioning_id());
    const int count = static_cast<int>(ids.size());
    for (int first = 1, end = 0; first < count; first = end) {
      end = first + std::min(window_, count - first);
      const int start = std::max(0, end - window_ - 1);
      const Choice window{{ids.begin() + start, ids.begin() + first},
                          {ids.begin() + first, ids.begin() + end}};
      sample.scripts.push_back(Script::of_choices({&window, 1}));
    }
    return sample;
  }

  Tokenizer tokenizer_;
  int window_;
};

class Wikitext final : public Task {
 public:
  Wikitext(Benchmark benchmark, Options& options)
      : data_(std::move(benchmark), options, DrawKeys::Examples::kNone),
        window_(options.optional_integer("window", "the model's positions", 1, Options::kNoLimit,
                                         "tokens in a rolling window: lm-eval's max_length")) {}

  RequestKind kind() const override { return RequestKind::kScore; }
  std::vector<MetricDescription> metrics() const override {
    return {{"word_perplexity", MetricKind::kPerplexity, false},
            {"byte_perplexity", MetricKind::kPerplexity, false},
            {"bits_per_byte", MetricKind::kBitsPerByte, false}};
  }
  std::optional<std::string> why_not_in(Regime regime) const override {
    if (regime == Regime::kStreaming) return std::nullopt;
    return "a page is scored whole and has no context to cut, so it applies only in streaming";
  }
  std::unique_ptr<SampleSet> prepare(const TaskSetup& setup) const override {
    if (window_ > setup.window && !setup.beyond_window) {
      throw Error("wikitext: window={} is beyond the model's {} positions", *window_, setup.window);
    }
    return std::make_unique<PageSet>(data_, setup, window_.value_or(setup.window));
  }

 private:
  BenchmarkData data_;
  std::optional<int> window_;
};

}  // namespace

// LAMBADA (Paperno et al. 2016), as OpenAI prepared it: the last word of a passage.
std::unique_ptr<Task> make_lambada_openai(Options& options) {
  Benchmark lambada{
      // The Hub's repository also holds translations, and `en` as a copy of the default.
      .layout = {.folders = {"lambada_openai", "lambada"},
                 .foreign_words = {"de", "en", "es", "fr", "it"}},
      .download = {.hub_id = "EleutherAI/lambada_openai",
                   .hub_file = "data/lambada_test.jsonl",
                   .url = "https://openaipublic.blob.core.windows.net/gpt-2/data/"
                          "lambada_test.jsonl",
                   .url_sha256 =
                       "4aa8d02cd17c719165fc8a7887fddd641f43fcafa4b1c806ca8abc31fabdb226"},
      .scored = {"test", 5153},
      .columns = {"text"},
      .word = word_lambada_openai,
  };
  return make_choice_benchmark(std::move(lambada), ChoiceScoring::kLastWord, options);
}

// WikiText-2 (Merity et al. 2016): whole pages, scored in lm-eval's rolling windows.
std::unique_ptr<Task> make_wikitext(Options& options) {
  Benchmark wikitext{
      .layout = {.folders = {"wikitext", "wikitext-2-raw", "wikitext-2-raw-v1",
                             "wikitext_document_level"},
                 .foreign_words = {"103"}},
      .download = {.hub_id = "EleutherAI/wikitext_document_level",
                   .config = "wikitext-2-raw-v1",
                   // llama.cpp's copy, and then the author's.
                   .hub_file = "wikitext-2-raw-v1.zip",
                   .hub_file_repo = "ggml-org/ci@927b3642933080f1b0e811e2f916e14c292992f9",
                   .url = "https://wikitext.smerity.com/wikitext-2-raw-v1.zip",
                   .url_sha256 = "ef7edb566e3e2b2d31b29c1fdb0c89a4cc683597484c3dc2517919c615435a11",
                   .file_holds_records = false},
      .scored = {"test", 62, "wiki.test.raw"},
      .columns = {"page"},
      .word = page_of,
      .read_own_format = read_pages,
  };
  return std::make_unique<Wikitext>(std::move(wikitext), options);
}

}  // namespace kvstress
