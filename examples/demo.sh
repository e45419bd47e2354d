#!/usr/bin/env bash
# Fine-tunes a small chat model on two tensor-parallel ranks. Run it with ./dev demo.
set -euo pipefail
examples=$(dirname "$0")
out=${SHARDWRIGHT_DEMO_OUT:-runs/demo}

# The first of these that can be had. Showing a sample downloads the model and checks the data.
models=(HuggingFaceTB/SmolLM2-135M-Instruct distilbert/distilgpt2 "$examples/tiny-model/config.json")
for model in "${models[@]}"; do
  flags=(--model "$model" --data "$examples/demo.jsonl" --seq-len 128 --eval-split 0.1 --global-batch 3)
  case $model in
    */SmolLM2*) flags+=(--steps 15 --eval-every 5 --lr 2e-4) ;;
    */distilgpt2) flags+=(--steps 15 --eval-every 5 --lr 2e-4 --chat-template "$examples/plain-chat.jinja") ;;
    *)
      echo "demo: no model could be downloaded (no network?), so a small one is trained from scratch" >&2
      flags+=(--steps 200 --eval-every 40 --lr 3e-3 --seq-len 256)
      ;;
  esac
  shardwright train "${flags[@]}" --device cpu --show-sample 1 && break
  echo "demo: $model cannot be had" >&2
done

# The demo's own folder is the one thing that it replaces unasked.
shardwright train "${flags[@]}" --tp 2 --share-gpus --warmup 2 --lr-schedule cosine --out "$out" --overwrite

question="Where is the oil stored?"
template=()
[[ $model != */distilgpt2 ]] || template=(--chat-template "$examples/plain-chat.jinja")
ask() {
  shardwright generate --model "$1" "${template[@]}" --tp 2 --share-gpus --max-tokens 48 --temperature 0 \
    --chat --system "You answer from the Tern Ledge Lighthouse Handbook." --prompt "$question"
}
before=$(ask "$model")
after=$(ask "$out")
printf '\n%s\n\nBefore fine-tuning:\n%s\n\nAfter:\n%s\n\n' "$question" "$before" "$after"
echo "demo: done. Serve the result with: ./dev exec shardwright serve --model $out" >&2
