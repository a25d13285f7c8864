// Streams a model's answer to one question.

#include <sailfin/engine.h>

#include <future>
#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 2) throw sailfin::Error("usage: ask MODEL");
  std::promise<sailfin::Output> last;
  sailfin::Engine engine({.model = argv[1]});

  const std::string prompt = engine.apply_chat_template(
      {.messages = R"([{"role": "user", "content": "What is the capital of France?"}])"});
  const sailfin::Request request = {
      .prompt = engine.tokenize(prompt, /*add_special_tokens=*/false),
      .sampling = {.temperature = 0, .max_tokens = 32},
  };

  // Destroying the submission would cancel the request.
  const auto submission = engine.submit({request}, [&](const sailfin::Output& output) {
    std::cout << output.text << std::flush;
    if (output.finish_reason != sailfin::FinishReason::kNone) last.set_value(output);
  });
  const sailfin::Output output = last.get_future().get();
  if (output.finish_reason == sailfin::FinishReason::kError) throw sailfin::Error(output.error);
  std::cout << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
