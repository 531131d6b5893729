// Every task and suite. A new one is a declaration and a line here.
#include "tasks/registry.h"

namespace kvstress {

std::unique_ptr<Task> make_uuid(Options& options);
std::unique_ptr<Task> make_passkey(Options& options);
std::unique_ptr<Task> make_hellaswag(Options& options);
std::unique_ptr<Task> make_piqa(Options& options);
std::unique_ptr<Task> make_winogrande(Options& options);
std::unique_ptr<Task> make_mathqa(Options& options);
std::unique_ptr<Task> make_openbookqa(Options& options);
std::unique_ptr<Task> make_copa(Options& options);
std::unique_ptr<Task> make_rte(Options& options);
std::unique_ptr<Task> make_arc_easy(Options& options);
std::unique_ptr<Task> make_lambada_openai(Options& options);
std::unique_ptr<Task> make_wikitext(Options& options);
std::unique_ptr<Task> make_perplexity(Options& options);
std::unique_ptr<Task> make_custom(Options& options);

std::span<const TaskEntry> all_tasks() {
  static const std::vector<TaskEntry> kTasks = {
      {"uuid", TaskFamily::kProbe,
       "A private key, filler, then the request for it: past attention does not predict future "
       "need",
       make_uuid},
      {"passkey", TaskFamily::kProbe, "One number hidden in noise: recall at its simplest",
       make_passkey},
      {"hellaswag", TaskFamily::kStandard, "Which of four endings continues a scene",
       make_hellaswag},
      {"piqa", TaskFamily::kStandard, "Which of two ways reaches a physical goal", make_piqa},
      {"winogrande", TaskFamily::kStandard, "Which of two options fills a sentence's blank",
       make_winogrande},
      {"mathqa", TaskFamily::kStandard, "Word problems with five options", make_mathqa},
      {"openbookqa", TaskFamily::kStandard, "Elementary science questions, without the book",
       make_openbookqa},
      {"copa", TaskFamily::kStandard, "The likelier cause or effect", make_copa},
      {"rte", TaskFamily::kStandard, "Whether one text entails another", make_rte},
      {"arc_easy", TaskFamily::kStandard, "School science questions", make_arc_easy},
      {"lambada_openai", TaskFamily::kStandard,
       "The last word of a passage, which needs the whole of it", make_lambada_openai},
      {"wikitext", TaskFamily::kStandard, "Word and byte perplexity of whole Wikipedia pages",
       make_wikitext},
      {"perplexity", TaskFamily::kStandard,
       "Perplexity by position on C4 or any text, and the drift from full's predictions",
       make_perplexity},
      {"custom", TaskFamily::kStandard,
       "Your own multiple-choice or generation task: custom:file=my_task.json", make_custom},
  };
  return kTasks;
}

std::span<const Suite> all_suites() {
  static const std::vector<Suite> kSuites = {
      {"zero-shot", "The nine standard tasks that report an accuracy",
       "hellaswag,piqa,winogrande,mathqa,openbookqa,copa,rte,arc_easy,lambada_openai"},
      {"scissorhands-paper", "The 5-shot tasks and the C4 perplexity of the Scissorhands paper",
       "hellaswag:fewshot=5,mathqa:fewshot=5,piqa:fewshot=5,winogrande:fewshot=5,perplexity"},
  };
  return kSuites;
}

}  // namespace kvstress
