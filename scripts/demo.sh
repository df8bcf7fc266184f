#!/usr/bin/env bash
# demo.sh KEEL OUT adapts a small model to the sample in examples/demo with the program KEEL, in the folder OUT.
# Without the hub it trains a tiny one from scratch, in OUT-offline.
set -euo pipefail
keel=$1
out=$(realpath -m "$2")
recipe=$(realpath --relative-base=. "$(dirname "${BASH_SOURCE[0]}")/../examples/demo/recipe.toml")
model=$(sed -n 's/^from = "\(.*\)"/\1/p' "$recipe")
prompts=("Im Winter fahren die Leute aus dem Dorf" "Chaque matin, les enfants du village")
settings=()

heading() { printf '\n== %s\n' "$*"; }
continue_prompt() { "$keel" generate "$1" --prompt "$2" --max-tokens 40 --temperature 0.5; }

heading "$model writes, before training"
status=0
continue_prompt "$model" "${prompts[0]}" || status=$?
if [ "$status" -ne 0 ]; then
  # A stop, or a fault other than a model that could not be fetched, ends the demo.
  [ "$status" -ne 75 ] || exit 75
  [[ $(HF_HUB_OFFLINE=1 continue_prompt "$model" "${prompts[0]}" 2>&1) == *"not in the cache"* ]] || exit "$status"
  heading "No network, or no access to the hub: training a tiny Llama from scratch, on bytes, instead"
  echo "It will learn which letters follow which, and will not write real sentences."
  out+=-offline
  settings=(--set model.from=tiny-llama --set model.init=random --set train.epochs=30 --set train.global_batch=4
    --set train.dropout=0.1 --set optimizer.lr=5e-3 --set optimizer.warmup_steps=20)
fi

heading "Training on a model-written sample in five languages"
echo "Three paragraphs of each are held out and scored. Keel will warn, rightly, that this is very little."
"$keel" train "$recipe" --set "out=$out" "${settings[@]}"

heading "The trained model writes"
for prompt in "${prompts[@]}"; do continue_prompt "$out/final" "$prompt"; done

heading "To train on your own text, copy and edit $recipe"
