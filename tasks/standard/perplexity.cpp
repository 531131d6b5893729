// Perplexity per token on running text, and how far a cell's predictions drift from `full`'s.
#include "tasks/standard/perplexity.h"

#include <algorithm>
#include <cassert>

#include "common/error.h"
#include "common/text.h"
#include "datasets/hub.h"
#include "datasets/records.h"
#include "datasets/splits.h"
#include "tasks/standard/data_folder.h"
#include "tasks/standard/item_set.h"
#include "tokenizer/chat.h"

namespace kvstress {
namespace {

constexpr int64_t kC4ValidationDocuments = 364'608;

struct CorpusSource {
  std::optional<std::string> file;  // Without it, C4's validation split.
  std::string column;               // Of records.
  int mebibytes = 0;                // Reading stops after this much text.
};

// Reads until its room is used up, and then tells whether anything was left.
class CorpusReader {
 public:
  explicit CorpusReader(const CorpusSource& source)
      : column_(source.column), room_bytes_(int64_t{source.mebibytes} << 20) {}

  void read(const DataFile& file, Split& split) {
    if (stopped_early_) return;
    if (file.is_named_as_records()) {
      read_documents(file, split);
    } else {
      read_text(file, split);
    }
  }
  bool stopped_early() const { return stopped_early_; }

 private:
  bool take(std::string_view text) {
    stopped_early_ = room_bytes_ <= 0;
    room_bytes_ -= static_cast<int64_t>(text.size()) + 1;
    return !stopped_early_;
  }

  void read_documents(const DataFile& file, Split& split) {
    const auto add = [&](const Record& record) {
      std::string text = record.text(column_);
      if (!take(text)) return false;
      split.items.push_back({.context = std::move(text), .place = record.place()});
      return true;
    };
    for_each_record(file, add, {.columns = {column_}});
  }

  void read_text(const DataFile& file, Split& split) {
    Item document{.place = file.name()};
    LineReader lines(file);
    for (auto line = lines.next(); line && take(*line); line = lines.next()) {
      document.context.append(*line).push_back('\n');
    }
    // Whether a file ends in a newline is its editor's choice.
    document.context.resize(document.context.find_last_not_of('\n') + 1);
    split.items.push_back(std::move(document));
  }

  std::string column_;
  int64_t room_bytes_;
  bool stopped_early_ = false;
};

SplitFiles require_c4(const std::filesystem::path& data_dir, std::vector<std::string> folders) {
  const FolderLayout layout{
      .folders = std::move(folders),
      .foreign_words = {"noclean", "noblocklist", "realnewslike", "multilingual"},
      .suffixes = {"2k"}};
  return require_split(data_dir, layout, "validation");
}

constexpr std::string_view kAfterEviction = "@after_eviction";
constexpr std::string_view kFullAfterEviction = "full_perplexity@after_eviction";

// Positions in the sequence, in bands that double: 0-63, 64-127, 128-255 and so on.
std::vector<Span> position_bands() {
  std::vector<Span> bands = {{0, 64}};
  while (bands.back().end < 1 << 20) bands.push_back({bands.back().end, 2 * bands.back().end});
  return bands;
}

std::string slice_name(Span band) { return fmt::format("@{}-{}", band.begin, band.end - 1); }

std::vector<MetricDescription> metrics_of(std::string_view slice) {
  return {{fmt::format("perplexity{}", slice), MetricKind::kPerplexity, false},
          {fmt::format("kl_divergence{}", slice), MetricKind::kRatio, false},
          {fmt::format("top_token_agreement{}", slice), MetricKind::kBoundedMean, true}};
}

struct TokenSums {
  double count = 0;
  double logprob = 0;
  double full_logprob = 0;
  double divergence = 0;
  double same_top = 0;

  void add(const TokenScore& token) {
    count += 1;
    logprob += token.logprob;
    full_logprob += token.full_logprob;
    divergence += token.divergence;
    same_top += token.same_top ? 1 : 0;
  }

  void report(std::string_view slice, std::vector<Score>& scores) const {
    if (count == 0) return;
    const std::vector<MetricDescription> metrics = metrics_of(slice);
    scores.push_back({metrics[0].name, logprob, count});
    scores.push_back({metrics[1].name, divergence, count});
    scores.push_back({metrics[2].name, same_top / count, count});
  }
};

std::vector<Score> score_tokens(std::span<const TokenScore> tokens) {
  const std::vector<Span> bands = position_bands();
  TokenSums all;
  TokenSums after_eviction;
  std::vector<TokenSums> by_band(bands.size());
  int position = 0;  // That of the token predicted; the sequence's opener is not.
  size_t band = 0;
  for (const TokenScore& token : tokens) {
    all.add(token);
    if (token.after_eviction) after_eviction.add(token);
    if (++position == bands[band].end && band + 1 < bands.size()) ++band;
    if (position < bands[band].end) by_band[band].add(token);
  }
  std::vector<Score> scores;
  all.report("", scores);
  after_eviction.report(kAfterEviction, scores);
  // `full` evicts nothing, so its own cell cannot say how hard these same tokens are.
  if (after_eviction.count > 0) {
    scores.push_back(
        {std::string(kFullAfterEviction), after_eviction.full_logprob, after_eviction.count});
  }
  for (size_t i = 0; i < bands.size(); ++i) by_band[i].report(slice_name(bands[i]), scores);
  return scores;
}

class SequenceSet final : public SampleSet {
 public:
  SequenceSet(const Split& corpus, bool joined, const DrawKeys& keys, const TaskSetup& setup)
      : tokenizer_(setup.format->tokenizer()),
        room_(setup.length.value() - 1),
        data_{.source = corpus.source,
              .digest = digest_of(corpus, std::nullopt),
              .items = corpus.items.size(),
              .official_items = corpus.official_items},
        warnings_(corpus.warnings),
        joined_(joined) {
    if (joined) {
      cut_joined(corpus);
    } else {
      for (const Item& document : corpus.items) {
        sequences_.push_back(encode(document.context, document.place));
      }
    }
    order_ = sample_order(sequences_.size(), "perplexity", setup.seed);
    size_ = std::min<int>(order_.size(), keys.samples(setup).value_or(Options::kNoLimit));
    if (*setup.length > setup.window) {
      warnings_.push_back(
          fmt::format("The length is beyond the model's {} positions.", setup.window));
    }
  }

  int size() const override { return size_; }
  DataInfo data() const override { return data_; }
  std::vector<std::string> warnings() const override { return warnings_; }

  Sample sample(int index) const override {
    const std::vector<int>& whole = sequences_[order_.at(index)];
    const std::span<const int> ids(whole.data(), std::min(whole.size(), room_));
    std::vector<int> text = {tokenizer_.conditioning_id()};
    text.insert(text.end(), ids.begin(), ids.end());
    Sample sample{.text = {.context = tokenizer_.decode(ids)}, .item = order_[index]};
    sample.scripts.push_back(Script::perplexity(std::move(text)));
    if (whole.size() > room_) sample.warnings.emplace_back("cut to the length");
    if (joined_ && whole.size() < room_) sample.warnings.emplace_back("ends before the length");
    return sample;
  }

  std::vector<Score> score(const Sample& /*sample*/,
                           std::span<const Response> responses) const override {
    assert(responses.size() == 1);
    return score_tokens(responses[0].tokens);
  }

 private:
  std::vector<int> encode(std::string_view text, std::string_view place) const {
    if (trim(text).empty()) throw Error("{}: there is no text to score", place);
    return tokenizer_.encode(text);
  }

  void cut_joined(const Split& corpus) {
    std::string text;
    for (const Item& document : corpus.items) {
      if (!text.empty()) text += "\n\n";
      text += document.context;
    }
    const std::vector<int> ids = encode(text, corpus.source);
    for (size_t first = 0; first < ids.size(); first += room_) {
      sequences_.emplace_back(ids.begin() + first,
                              ids.begin() + std::min(first + room_, ids.size()));
    }
  }

  Tokenizer tokenizer_;
  size_t room_;  // For text, after the token that opens a sequence.
  DataInfo data_;
  std::vector<std::string> warnings_;
  bool joined_;
  std::vector<std::vector<int>> sequences_;
  std::vector<int> order_;
  int size_ = 0;
};

// One item a document, in Item::context. A plain text is a single document.
Split read_corpus(const CorpusSource& source, const TaskSetup& setup) {
  Split split;
  SplitFiles files;
  if (source.file) {
    files.shards = {DataFile::parse(*source.file)};
  } else if (setup.data_dir) {
    files = require_c4(*setup.data_dir, {"perplexity", "c4"});
  } else {
    HubRepo repo(RepoKind::kDataset, kC4HubId);
    files.shards = {{repo.file(kC4FirstShard)}};
    split.source = fmt::format("{}@{} {}", repo.id(), repo.commit(), kC4FirstShard);
  }
  if (split.source.empty()) split.source = describe(files);
  if (!source.file) split.official_items = kC4ValidationDocuments;

  CorpusReader reader(source);
  for (const DataFile& file : files.shards) reader.read(file, split);
  if (reader.stopped_early()) {
    split.warnings.push_back(fmt::format(
        "Only the first {} MiB of the text were read; the key `mebibytes` raises that limit.",
        source.mebibytes));
  }
  return split;
}

class Perplexity final : public Task {
 public:
  explicit Perplexity(Options& options)
      : keys_(options, DrawKeys::Examples::kNone),
        source_{
            .file = options.text("file", "C4's validation split", "a text, or records"),
            .column = options.text("column", "text", "where a record's text is").value_or("text"),
            .mebibytes = options.integer("mebibytes", 8, 1, 1024, "how much text is read")},
        joined_(options.choice("documents", {"joined", "apart"},
                               "one text cut into equal sequences, or a sample each") == "joined") {
  }

  RequestKind kind() const override { return RequestKind::kPerplexity; }
  bool has_length() const override { return true; }

  std::vector<MetricDescription> metrics() const override {
    std::vector<MetricDescription> metrics;
    const auto add = [&](std::string_view slice) {
      for (MetricDescription& metric : metrics_of(slice)) metrics.push_back(std::move(metric));
    };
    add("");
    add(kAfterEviction);
    metrics.push_back({std::string(kFullAfterEviction), MetricKind::kPerplexity, false});
    for (const Span band : position_bands()) add(slice_name(band));
    return metrics;
  }

  std::unique_ptr<SampleSet> prepare(const TaskSetup& setup) const override {
    const int length = setup.length.value();
    if (length < 2) throw Error("perplexity: length {} is too short; the least is 2", length);
    if (length > setup.window && !setup.beyond_window) {
      throw Error(
          "perplexity: length {} is beyond the model's {} positions; lower --lengths, or "
          "pass --beyond-window for a rotary model",
          length, setup.window);
    }
    return std::make_unique<SequenceSet>(read_corpus(source_, setup), joined_, keys_, setup);
  }

 private:
  DrawKeys keys_;
  CorpusSource source_;
  bool joined_;
};

}  // namespace

DataFile first_c4_shard(const std::filesystem::path& data_dir) {
  return require_c4(data_dir, {"c4"}).shards.front();
}

std::unique_ptr<Task> make_perplexity(Options& options) {
  return std::make_unique<Perplexity>(options);
}

}  // namespace kvstress
