# The libFuzzer targets: tests/fuzz/NAME_fuzzer.cpp becomes bin/NAME_fuzzer under ASan. Each links
# only the parsers that it drives, as CI cannot afford the rest of the program a second time.

if(NOT SAILFIN_TESTS)
  return()
elseif(NOT SAILFIN_SANITIZER STREQUAL "address")
  # Never built. It tells clang-tidy how to read the sources.
  file(GLOB fuzzer_sources CONFIGURE_DEPENDS tests/fuzz/*.cpp)
  add_library(fuzzer_sources OBJECT EXCLUDE_FROM_ALL ${fuzzer_sources})
  target_include_directories(fuzzer_sources PRIVATE tests)
  target_link_libraries(fuzzer_sources PRIVATE sailfin_core)
  return()
endif()

set(coverage -fsanitize=fuzzer-no-link)
foreach(component core checkpoint images models tokenizer template reply grammar chat_syntax
                  chat_formats)
  target_compile_options(sailfin_${component} PRIVATE ${coverage})
endforeach()

add_library(fuzz_harness OBJECT EXCLUDE_FROM_ALL tests/fuzz/harness.cpp tests/fuzz/json_mutator.cpp)
target_include_directories(fuzz_harness PUBLIC tests)
target_link_libraries(fuzz_harness PUBLIC sailfin_core)
add_custom_target(fuzzers)

# sailfin_fuzzer(NAME [LIBRARIES LIBRARY...] [SOURCES FILE...])
function(sailfin_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 own "" "" "LIBRARIES;SOURCES")
  add_executable(${name}_fuzzer EXCLUDE_FROM_ALL tests/fuzz/${name}_fuzzer.cpp ${own_SOURCES})
  target_compile_options(${name}_fuzzer PRIVATE ${coverage})
  target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
  target_link_libraries(${name}_fuzzer PRIVATE fuzz_harness ${own_LIBRARIES})
  add_dependencies(fuzzers ${name}_fuzzer)
endfunction()

set(readers anthropic/messages_request anthropic/tool_reader anthropic/turn_reader
            openai/chat_reader openai/generation_request reply/reply_size
            request/constraints request/fields request/image_parts request/prompts
            request/scheduling_params
            request/transfer_params request/unsupported_fields sglang/sglang_request
            openai/responses/response_input openai/responses/response_request
            openai/responses/response_tools pooling/pooling_request)
list(TRANSFORM readers REPLACE ".+" "src/server/\\0.cpp")
file(GLOB chat_sources CONFIGURE_DEPENDS src/chat/*.cpp)
list(APPEND readers ${chat_sources})

sailfin_fuzzer(configs LIBRARIES sailfin_models)
sailfin_fuzzer(constraints LIBRARIES sailfin_grammar)
sailfin_fuzzer(images LIBRARIES sailfin_images)
sailfin_fuzzer(pooling LIBRARIES sailfin_models)
sailfin_fuzzer(replies LIBRARIES sailfin_chat_formats sailfin_tokenizer)
sailfin_fuzzer(requests LIBRARIES sailfin_chat_formats sailfin_template sailfin_tokenizer
                                  sailfin_images OpenSSL::Crypto
               SOURCES ${readers} src/engine/output/stop_strings.cpp
                       src/engine/request/validation.cpp src/server/fleet/ticket.cpp
                       src/distributed/secret.cpp
                       tests/server/scripted_engine.cpp)
sailfin_fuzzer(safetensors LIBRARIES sailfin_models)
sailfin_fuzzer(templates LIBRARIES sailfin_template)
sailfin_fuzzer(tokenizer LIBRARIES sailfin_tokenizer)
sailfin_fuzzer(traces SOURCES src/cli/bench/replay/agentx.cpp src/cli/bench/replay/conversation.cpp
                              src/cli/bench/replay/playback.cpp)
