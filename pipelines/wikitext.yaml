# yaml-language-server: $schema=../schemas/trackeval-pipeline.json
# A causal language model's perplexity on a text file.
#   trackeval run pipelines/wikitext.yaml --data wiki.test.raw
task: language-modeling
load:
  checkpoint: hf://distilbert/distilgpt2
data:
  preprocess: {max_length: 1024, stride: 512}
