# yaml-language-server: $schema=../schemas/trackeval-pipeline.json
# A cross-encoder on a BEIR folder, behind the first stage whose TREC run is given.
#   trackeval run pipelines/reranker.yaml --data scifact data.candidates=bm25.run
task: reranking
load:
  checkpoint: hf://cross-encoder/ms-marco-MiniLM-L6-v2
data:
  depth: 100
