#include "files/safetensors.h"
#include "model/model_source.h"
#include "model/output_folder.h"
#include "model/read_model_spec.h"
#include "support/models.h"

namespace shardwright {
namespace {

namespace fs = std::filesystem;

TEST(RealConfigs, HaveTheirPublishedParameterCounts) {
  if (!test_data()) GTEST_SKIP() << "SHARDWRIGHT_TEST_DATA is not set";
  const auto count = [](const char* name) {
    return read_model_spec(*test_data() / "configs" / name).parameter_count();
  };
  EXPECT_EQ(count("llama-2-7b.json"), 6'738'415'616);
  EXPECT_EQ(count("llama-3.1-8b.json"), 8'030'261'248);
  EXPECT_EQ(count("llama-3.2-1b-instruct.json"), 1'235'814'400);
  EXPECT_EQ(count("mistral-7b-v0.1.json"), 7'241'732'096);
  EXPECT_EQ(count("qwen2.5-0.5b.json"), 494'032'768);
  EXPECT_EQ(count("qwen3-0.6b.json"), 596'049'920);
}

TEST(RealConfigs, OfOtherFamiliesAreRefusedByName) {
  if (!test_data()) GTEST_SKIP() << "SHARDWRIGHT_TEST_DATA is not set";
  for (const auto& [file, type] : {std::pair{"gemma-2-2b.json", "gemma2"},
                                   {"phi-3-mini-128k.json", "phi3"},
                                   {"gpt-oss-20b.json", "gpt_oss"}}) {
    const fs::path path = *test_data() / "configs" / file;
    EXPECT_THAT([&] { read_model_spec(path); }, refused_with(file, type, "llama, mistral"));
  }
}

TEST(Config, RefusesWhatWouldChangeTheResult) {
  for (const auto& [fields, cause] : {
           std::pair{R"(, "hidden_act": "relu")", "hidden_act"},
           {R"(, "rope_scaling": {"rope_type": "longrope"})", "longrope"},
           {R"(, "rope_scaling": {"type": "linear", "factor": 2, "twist": 1})", "twist"},
           {R"(, "partial_rotary_factor": 0.5)", "partial_rotary_factor"},
           {R"(, "quantization_config": {"quant_method": "gptq"})", "gptq"},
           {R"(, "architectures": ["LlamaForSequenceClassification"])", "architectures"},
           {R"(, "rms_norm_eps": "small")", "must be a number"},
           {R"(, "max_position_embeddings": -4)", "max_position_embeddings"},
           {",", "not valid JSON"},
       }) {
    const TestFolder folder;
    const fs::path path = write_awkward_config(folder, "llama", fields);
    EXPECT_THAT([&] { read_model_spec(path); }, refused_with("config.json", cause));
  }
}

class ModelFolder : public testing::Test {
 protected:
  void open() const { open_model(folder.path()); }

  TestFolder folder;
  ModelSpec model = read_model_spec(write_awkward_config(folder, "llama"));
  std::vector<TensorEntry> entries = tensor_entries(model, "BF16");
};

TEST_F(ModelFolder, OpensFromShards) {
  create_model_tensors(folder.path(), entries, 20'000);
  EXPECT_FALSE(fs::exists(folder.path() / "model.safetensors"));
  const ModelSource source = open_model(folder.path());
  EXPECT_EQ(source.stored_type, "BF16");
  EXPECT_NE(source.weights->front().file->path(), source.weights->back().file->path());
}

TEST_F(ModelFolder, RefusesATruncatedFile) {
  create_model_tensors(folder.path(), entries);
  const fs::path file = folder.path() / "model.safetensors";
  for (const uintmax_t size : {fs::file_size(file) - 1, uintmax_t{100}, uintmax_t{3}}) {
    fs::resize_file(file, size);
    EXPECT_THAT([&] { open(); }, refused_with("model.safetensors", "truncated"));
  }
}

TEST_F(ModelFolder, RefusesWeightsThatAreNotTheConfigs) {
  EXPECT_THAT([&] { open(); }, refused_with("neither model.safetensors"));
  const auto open_with = [&](const std::vector<TensorEntry>& changed) {
    return [this, changed] {
      create_model_tensors(folder.path(), changed);
      open();
    };
  };
  EXPECT_THAT(open_with({entries.begin(), entries.end() - 1}), refused_with("model.norm.weight"));
  entries.push_back({"model.layers.3.input_layernorm.weight", "BF16", {34}});
  EXPECT_THAT(open_with(entries), refused_with("model.layers.3", "no place"));
  entries.front().shape = {100, 34};
  EXPECT_THAT(open_with(entries), refused_with("[100, 34]", "[101, 34]"));
}

TEST_F(ModelFolder, AcceptsAStoredHeadOnlyIfItIsTheTiedEmbedding) {
  entries.push_back({"lm_head.weight", "BF16", {101, 34}});
  const StoredTensor head = create_model_tensors(folder.path(), entries).at("lm_head.weight");
  EXPECT_NO_THROW(open());
  head.file->write_at(head.offset + 500, "x", 1);
  EXPECT_THAT([&] { open(); }, refused_with("tie_word_embeddings"));
}

TEST_F(ModelFolder, FindsATiedEmbeddingUnderTheHeadsName) {
  entries.front().name = "lm_head.weight";
  create_model_tensors(folder.path(), entries);
  EXPECT_NO_THROW(open());
}

TEST_F(ModelFolder, IsReplacedOnlyWhenAskedAndOnlyAtCommit) {
  create_model_tensors(folder.path(), entries, 20'000);
  fs::create_directories(folder.path() / "pytorch_model_states");
  fs::create_directories(folder.path() / "additional_chat_templates");
  folder.write("pytorch_model_states/notes.txt", "mine");
  folder.write("additional_chat_templates/tool_use.jinja", "tools");
  const ModelSource source = open_model(folder.path());
  EXPECT_THAT([&] { refuse_existing_model(folder.path()); }, refused_with("--overwrite"));

  const fs::path staging = staging_area(folder.path());
  stage_model(source, read_side_files(source), staging);
  EXPECT_FALSE(fs::exists(folder.path() / "model.safetensors"));
  commit_model(staging, folder.path());
  EXPECT_FALSE(fs::exists(folder.path() / "model.safetensors.index.json"));
  EXPECT_EQ(open_model(folder.path()).weights->front().file->path().filename(),
            "model.safetensors");
  EXPECT_EQ(read_file(folder.path() / "pytorch_model_states/notes.txt"), "mine");
  EXPECT_EQ(read_file(folder.path() / "additional_chat_templates/tool_use.jinja"), "tools");
}

}  // namespace
}  // namespace shardwright
