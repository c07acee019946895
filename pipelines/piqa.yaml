# yaml-language-server: $schema=../schemas/trackeval-pipeline.json
# A causal language model on questions with choices, scored as lm-evaluation-harness scores them.
# Each row is {"question": "Question: …\nAnswer:", "choices": ["…", "…"], "answer": 0}.
#   trackeval run pipelines/piqa.yaml --data piqa.jsonl
task: multiple-choice
load:
  checkpoint: hf://openai-community/gpt2
