# yaml-language-server: $schema=../schemas/trackeval-pipeline.json
# A chat model's answers. Each row has `messages`, whose last turn is the reference.
#   trackeval run pipelines/answers.yaml --data chats.jsonl
task: text-generation
load:
  checkpoint: hf://HuggingFaceTB/SmolLM2-135M-Instruct
data:
  max_new_tokens: 64
  normalize: basic
summarize:
  metrics: [exact_match, token_f1, chrf, json_valid, truncated, output_tokens]
