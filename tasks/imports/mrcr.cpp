// OpenAI's MRCR: a chat makes one request 2, 4 or 8 times among similar ones, and ends by asking
// for one of those replies again, after a random string.
#include <algorithm>
#include <bit>

#include "common/digest.h"
#include "common/error.h"
#include "common/json.h"
#include "common/lists.h"
#include "common/text.h"
#include "datasets/hub.h"
#include "tasks/imports/benchmark_files.h"
#include "tasks/imports/worded_set.h"
#include "tasks/metrics/text_metrics.h"
#include "tasks/prompts/chat_log.h"
#include "tasks/prompts/conversation.h"
#include "tasks/standard/data_folder.h"
#include "tasks/standard/item_set.h"

namespace kvstress {
namespace {

// The upper ends of the bins, which double. Each has 100 records for each number of needles.
constexpr int kFirstBin = 8192;
constexpr int kLastBin = 1 << 20;
constexpr int kMrcrRecords = 800;

struct MrcrRecord {
  LoggedRequest request;
  std::optional<int64_t> asked_request;  // The index of the message whose reply is asked for.
  int row = 0;
};

struct MrcrSplit {
  std::vector<MrcrRecord> records;  // Those of one bin.
  DataInfo data;
  std::vector<std::string> warnings;
};

// The word after "Prepend". A probe line has no other place for it.
std::string_view random_string_in(std::string_view question) {
  const std::vector<std::string_view> words = split_at_spaces(question);
  if (words.size() < 2 || words[0] != "Prepend") {
    throw Error(
        "MRCR's last message starts with \"Prepend\" and a random string, and this does not");
  }
  return words[1];
}

std::vector<Score> score_mrcr(const SampleText& text, std::string_view reply) {
  const std::string_view prefix = random_string_in(text.question);
  const auto ratio = [&](std::string_view given, std::string_view answer) {
    if (!given.starts_with(prefix)) return 0.0;
    if (answer.starts_with(prefix)) answer.remove_prefix(prefix.size());
    return difflib_ratio(given.substr(prefix.size()), answer);
  };
  return {{"ratio", best_over(text.answers, reply, ratio)},
          {"prefixed", reply.starts_with(prefix) ? 1.0 : 0.0}};
}

MrcrRecord read_mrcr_record(const Record& record, const std::vector<Record>& messages, int row) {
  const Json request = {
      {"messages", list_of(messages, [](const Record& one) { return one.json(); })}};
  MrcrRecord result{read_request(Record(request, record.origin())), {}, row};
  result.request.answers = {record.text("answer")};
  const std::string prefix = record.text("random_string_to_prepend");
  const std::string question = prompt_of_conversation(result.request.conversation).question;
  if (within(record.place(), [&] { return random_string_in(question); }) != prefix ||
      !record.text("answer").starts_with(prefix)) {
    record.refuse(
        fmt::format("the last message must ask for \"{}\", and the answer start with it", prefix));
  }
  if (record.has("desired_msg_index")) result.asked_request = record.integer("desired_msg_index");
  return result;
}

// By the tokens of all messages and the answer. Counting stops once it is past the bin.
bool is_in_bin(const std::vector<Record>& messages, const std::string& answer, int bin,
               const Tokenizer& tokenizer) {
  size_t tokens = tokenizer.encode(answer).size();
  for (const Record& message : messages) {
    tokens += tokenizer.encode(message.text("content")).size();
    if (tokens > static_cast<size_t>(bin)) return false;
  }
  return bin == kFirstBin || tokens > static_cast<size_t>(bin / 2);
}

// Of the history: the reply that is asked for.
std::optional<size_t> asked_reply(const MrcrRecord& record, const PromptText& prompt) {
  const std::string_view wanted = trim(
      std::string_view(record.request.answers[0]).substr(random_string_in(prompt.question).size()));
  std::optional<size_t> found;
  for (size_t i = 1; i < prompt.history.size() && !wanted.empty(); ++i) {
    if (prompt.history[i].role != "assistant" || trim(prompt.history[i].content) != wanted)
      continue;
    if (!found || record.asked_request == static_cast<int64_t>(i) - 1) found = i;
  }
  return found;
}

// The bytes of a text that has the history's messages, in order, from a request to the end of the
// `reply` to it; and where that reply starts.
std::optional<std::pair<Span, int>> find_exchange(std::string_view text, const PromptText& prompt,
                                                  size_t reply) {
  size_t request = 0;
  size_t start = 0;
  size_t end = 0;
  for (size_t i = 0; i <= reply; ++i) {
    const std::string_view content = trim(prompt.history[i].content);
    const size_t at = find_text(text, content, end);
    if (at == std::string_view::npos && i + 1 >= reply) return std::nullopt;
    if (at == std::string_view::npos) continue;
    request = std::exchange(start, at);
    end = at + content.size();
  }
  return std::pair(Span{static_cast<int>(request), static_cast<int>(end)}, static_cast<int>(start));
}

// Nothing if the tokenizer or the template changes its text.
std::optional<NeedlePlace> place_of_needle(const Sample& sample, const PromptText& prompt,
                                           size_t reply, const Tokenizer& tokenizer) {
  const std::span<const int> ids = sample.scripts[0].context();
  const auto in_transcript = find_exchange(sample.text.context, prompt, reply);
  const auto in_ids = find_exchange(tokenizer.decode(ids, SpecialTokens::kKeep), prompt, reply);
  if (!in_transcript || !in_ids) return std::nullopt;
  const auto token_at = [&](int byte) {
    const auto found = std::partition_point(ids.begin(), ids.end() - 1, [&](const int& id) {
      return std::ssize(tokenizer.decode(ids.first(&id + 1 - ids.data()), SpecialTokens::kKeep)) <=
             byte;
    });
    return static_cast<int>(found - ids.begin());
  };
  const Span tokens{token_at(in_ids->first.begin), token_at(in_ids->first.end - 1) + 1};
  const int others = static_cast<int>(ids.size()) - (tokens.end - tokens.begin);
  return NeedlePlace{.bytes = in_transcript->first,
                     .tokens = tokens,
                     .answer_tokens = {token_at(in_ids->second), tokens.end},
                     .depth = static_cast<double>(tokens.begin) / std::max(others, 1)};
}

class MrcrSet final : public SampleSet {
 public:
  MrcrSet(MrcrSplit split, std::optional<int> cap, const DrawKeys& keys, const TaskSetup& setup)
      : split_(std::move(split)),
        format_(*setup.format),
        cap_(cap),
        window_(setup.window),
        order_(sample_order(split_.records.size(), "mrcr", setup.seed)) {
    const size_t left_out = std::erase_if(order_, [&](int index) {
      const MrcrRecord& record = split_.records[index];
      const Sample sample = within(record.request.place, [&] {
        return worded(record, prompt_of_conversation(record.request.conversation));
      });
      return tokens_taken(sample) > window_ && !setup.beyond_window;
    });
    if (order_.empty()) {
      throw Error(
          "{}: no conversation leaves room for its reply in the model's {} positions, and MRCR's "
          "are never cut; pass --beyond-window to let a rotary model go on",
          split_.data.source, window_);
    }
    if (left_out > 0) {
      split_.warnings.push_back(
          fmt::format("{} of {} conversations are left out, as with a reply they exceed the "
                      "model's {} positions.",
                      left_out, split_.records.size(), window_));
    }
    order_.resize(std::min<size_t>(order_.size(), keys.samples(setup).value_or(Options::kNoLimit)));
  }

  int size() const override { return static_cast<int>(order_.size()); }
  DataInfo data() const override { return split_.data; }
  std::vector<std::string> warnings() const override { return split_.warnings; }

  Sample sample(int index) const override {
    const MrcrRecord& record = split_.records[order_.at(index)];
    const PromptText prompt = prompt_of_conversation(record.request.conversation);
    Sample sample = worded(record, prompt);
    if (tokens_taken(sample) > window_)
      sample.warnings.emplace_back("beyond the model's positions");
    const std::optional<size_t> reply = asked_reply(record, prompt);
    if (!reply) {
      sample.warnings.emplace_back("the answer is no reply of the conversation");
    } else if (const auto needle = place_of_needle(sample, prompt, *reply, format_.tokenizer())) {
      sample.needles = {*needle};
    }
    return sample;
  }

  std::vector<Score> score(const Sample& sample,
                           std::span<const Response> responses) const override {
    // Llama 2 and its kin start a reply with a space, which transformers and chat servers drop.
    const Tokenizer& tokenizer = format_.tokenizer();
    const bool adds_space = tokenizer.decode(tokenizer.encode("a")) == " a";
    const std::string_view reply = responses[0].text;
    return score_mrcr(sample.text, reply.substr(adds_space && reply.starts_with(' ') ? 1 : 0));
  }

 private:
  // Room to repeat any of the replies, so that the cap does not tell which is asked for.
  int usual_cap(const PromptText& prompt) const {
    constexpr size_t kSpareTokens = 8;
    const auto tokens_of = [&](std::string_view text) {
      return format_.tokenizer().encode(text).size();
    };
    size_t longest = 0;
    for (const ChatMessage& message : prompt.history) {
      if (message.role == "assistant") longest = std::max(longest, tokens_of(message.content));
    }
    return static_cast<int>(tokens_of(random_string_in(prompt.question)) + longest + kSpareTokens);
  }

  Sample worded(const MrcrRecord& record, const PromptText& prompt) const {
    const int cap = cap_ ? *cap_ : usual_cap(prompt);
    PromptIds ids = format_.encode_whole(prompt);
    Sample sample{.text = {.context = transcript_of(prompt),
                           .question = prompt.question,
                           .answers = record.request.answers,
                           .max_new_tokens = cap},
                  .item = record.row};
    sample.text.conversation = record.request.conversation;
    sample.scripts.push_back(
        Script::generation(std::move(ids.context), std::move(ids.question), cap));
    return sample;
  }

  MrcrSplit split_;
  PromptFormat format_;
  std::optional<int> cap_;
  int window_;
  std::vector<int> order_;  // Of the records that fit.
};

class MrcrTask final : public Task {
 public:
  explicit MrcrTask(Options& options)
      : needles_(options.choice("needles", {"2", "4", "8"}, "how often the request is made")),
        file_(options.text("file", "from --data-dir, else downloaded",
                           "records, which then run whatever their length")),
        bins_(options.text("bins", "found with the data, else model",
                           "whose tokens count: a folder with o200k_base, download or model")),
        cap_(ask_for_cap(options, "the chat's longest reply")),
        keys_(options, DrawKeys::Examples::kNone) {
    if (file_ && bins_) options.refuse("the records of a file are in no bin; leave out bins=");
  }

  RequestKind kind() const override { return RequestKind::kGenerate; }
  bool has_length() const override { return !file_; }
  std::vector<MetricDescription> metrics() const override { return {{"ratio"}, {"prefixed"}}; }
  std::vector<Score> score_reply(const SampleText& text, std::string_view reply) const override {
    return score_mrcr(text, reply);
  }

  std::unique_ptr<SampleSet> prepare(const TaskSetup& setup) const override {
    if (!setup.format->is_chat()) {
      throw Error("mrcr needs the model's chat template, and it has none or --chat is off");
    }
    const int bin = setup.length.value_or(kFirstBin);
    if (bin < kFirstBin || bin > kLastBin || !std::has_single_bit(static_cast<unsigned>(bin))) {
      throw Error(
          "mrcr has no length {}: give --lengths the upper end of a bin, 8k, 16k, 32k ... 1M", bin);
    }
    return std::make_unique<MrcrSet>(read(setup), cap_, keys_, setup);
  }

 private:
  MrcrSplit read(const TaskSetup& setup) const {
    MrcrSplit split;
    const std::vector<DataFile> files = locate_records(setup, split.data.source);
    Digest digest;
    std::optional<Tokenizer> counter;
    if (!file_) {
      counter = tokenizer_of_bins(setup, split.warnings);
      digest.add(counter->digest());
      split.data.official_items = kMrcrRecords;
    }
    int rows = 0;
    const auto add = [&](const Record& record) {
      if (std::to_string(record.integer("n_needles")) != needles_) return true;
      const std::vector<Record> messages = record.items("prompt");
      for (const Record& message : messages) digest.add(message.text("content")).add("\n\n");
      digest.add(sha256(record.text("answer")));
      if (!counter || is_in_bin(messages, record.text("answer"), *setup.length, *counter)) {
        split.records.push_back(read_mrcr_record(record, messages, rows));
      }
      return ++rows > 0;
    };
    for (const DataFile& file : files)
      for_each_record(file, add, {.columns = {"prompt", "answer"}});
    if (split.records.empty()) {
      throw Error("{} has no record with needles={}{}", split.data.source, needles_,
                  rows > 0 ? fmt::format(" in the bin up to {} tokens", *setup.length) : "");
    }
    split.data.digest = digest.finish();
    split.data.items = rows;
    return split;
  }

  std::vector<DataFile> locate_records(const TaskSetup& setup, std::string& source) const {
    const std::string name = needles_ + "needle";
    std::vector<DataFile> files;
    if (file_) {
      files = {DataFile::parse(*file_)};
    } else if (setup.data_dir) {
      // A converted copy may stand beside the Parquet files.
      for (const DataFile& file : files_in_folder(*setup.data_dir, {.folders = {"mrcr"}})) {
        const std::string leaf = std::filesystem::path(file.name()).filename();
        if (path_names(ascii_lower(leaf), name)) files.push_back(file);
      }
      const auto is_parquet = [](const DataFile& file) { return file.extension() == ".parquet"; };
      if (!std::ranges::all_of(files, is_parquet)) std::erase_if(files, is_parquet);
      if (files.empty()) {
        throw Error(
            "--data-dir {} has no file such as mrcr/{}_0.parquet; add it, or give the task "
            "file=PATH",
            setup.data_dir->string(), name);
      }
    } else {
      if (!has_arrow_support()) {
        throw Error(
            "mrcr is published only as Parquet, which this build cannot read; use the Python "
            "package with pyarrow, or give --data-dir a copy in JSON Lines");
      }
      HubRepo repo(RepoKind::kDataset, "openai/mrcr");
      for (const int shard : {0, 1}) {
        files.push_back({repo.file(fmt::format("{0}/{0}_{1}.parquet", name, shard))});
      }
      source = fmt::format("{}@{} {}", repo.id(), repo.commit(), name);
      return files;
    }
    source = describe({files});
    return files;
  }

  // OpenAI counts with o200k_base, which gpt-oss has in Hugging Face's format.
  Tokenizer tokenizer_of_bins(const TaskSetup& setup, std::vector<std::string>& warnings) const {
    const std::string choice = ascii_lower(bins_.value_or(setup.data_dir ? "" : "download"));
    if (choice == "download") {
      HubRepo repo(RepoKind::kModel, "openai/gpt-oss-20b");
      return Tokenizer(repo.file("tokenizer.json").parent_path());
    }
    if (bins_ && choice != "model") return Tokenizer(*bins_);
    if (!bins_) {
      for (const DataFile& file : files_in_folder(*setup.data_dir, {.folders = {"mrcr"}})) {
        if (file.path.filename() == "tokenizer.json") return Tokenizer(file.path.parent_path());
      }
    }
    warnings.emplace_back(
        "The bins count the model's tokens, so near their ends they hold other records than "
        "OpenAI's; bins=download counts as OpenAI does.");
    return setup.format->tokenizer();
  }

  std::string needles_;
  std::optional<std::string> file_;
  std::optional<std::string> bins_;
  std::optional<int> cap_;
  DrawKeys keys_;
};

}  // namespace

std::unique_ptr<Task> make_mrcr(Options& options) { return std::make_unique<MrcrTask>(options); }

}  // namespace kvstress
