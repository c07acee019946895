# yaml-language-server: $schema=../schemas/trackeval-pipeline.json
# A chat model's adapter on four sets of three tasks. The version that it makes generates.
#   trackeval run pipelines/assistant.yaml --checkpoint out/adapter --out runs/new
#   trackeval promote runs/new --to models:/assistant@champion --policy pipelines/assistant-policy.yaml
load:
  checkpoint: out/adapter
  base: hf://HuggingFaceTB/SmolLM2-135M-Instruct
sets:
  loss: {task: language-modeling, source: chats.jsonl}
  answers: {task: text-generation, source: questions.jsonl, max_new_tokens: 32}
  json: {task: text-generation, source: forms.jsonl, metrics: [json_valid, json_match]}
  quiz: {task: multiple-choice, source: quiz.jsonl}
