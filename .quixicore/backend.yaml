# Generated from manifests/ by `quixi coverage --write .quixicore`.
backend: cuda
name: QuixiCore CUDA
repo: quixicore-cuda/quixicore-cuda
umbrella: QuixiAI/QuixiCore
contract: v0.1
status: active
targets:
  - sm80
  - sm90
integrations:
  - CUDA
notes: An independent implementation of the QuixiCore contract. It is not QuixiAI's CUDA backend.
