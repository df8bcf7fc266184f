#!/usr/bin/env bash
# demo.sh KEEL OUT adapts a small model to the sample in examples/demo with the program KEEL, in the folder OUT.
# Without the hub it trains a tiny one from scratch, in OUT-offline.
set -euo pipefail
keel=$1
out=$(realpath -m "$2")
recipe=$(realpath --relative-base=. "$(dirname "${BASH_SOURCE[0]}")/../examples/demo/recipe.toml")
settings=()

heading() { printf '\n== %s\n' "$*"; }

heading "Fetching the model and tokenizing a short, model-written sample in five languages"
status=0
"$keel" prepare "$recipe" || status=$?
if [ "$status" -ne 0 ]; then
  # A stop, or a fault other than a model that could not be fetched, ends the demo.
  [ "$status" -ne 75 ] || exit 75
  [[ $(HF_HUB_OFFLINE=1 "$keel" prepare "$recipe" 2>&1) == *"is not in the cache"* ]] || exit "$status"
  heading "No network, or no access to the hub: training a tiny Llama from scratch on bytes instead"
  echo "It will learn the letters and short words of each language, and no more."
  out+=-offline
  settings=(--set model.from=tiny-llama --set model.init=random --set train.epochs=12 --set train.global_batch=4
    --set optimizer.lr=5e-3 --set optimizer.warmup_steps=20)
fi

heading "Training, with the perplexity of held-out text before and after"
"$keel" train "$recipe" --set "out=$out" "${settings[@]}"

for prompt in "Im Winter" "La vischnanca"; do
  heading "The trained model continues \"$prompt\""
  "$keel" generate "$out/final" --prompt "$prompt" --max-tokens 60 --temperature 0.7
done

heading "The model is in $out/final. To train on your own text, copy and edit $recipe"
