#!/usr/bin/env bash
# run.sh CAUSE OUT [OPTION...] records the front and the backend for 5 s under load, with these
# options of `ustctl record`.
set -euo pipefail

shop=$(dirname "$(realpath "$0")")
export CAUSE=$1 SHOP_PORT=${SHOP_PORT:-47810} SHOP_RUN=${SHOP_RUN:-$shop/target/run}
out=$2
shift 2
if [[ $CAUSE == *b-* ]]; then
    export WORKERS=${WORKERS:-1}
fi

pids=()
trap 'kill "${pids[@]}"; wait' EXIT

# serve PORT COMMAND... returns once the command listens.
serve() {
    "${@:2}" >"$SHOP_RUN/$1.log" 2>&1 &
    pids+=($!)
    until (: <>"/dev/tcp/127.0.0.1/$1") 2>/dev/null; do
        kill -0 $!
        sleep 0.05
    done
}

mkdir -p "$SHOP_RUN"
serve $((SHOP_PORT + 2)) redis-server --bind 127.0.0.1 --port $((SHOP_PORT + 2)) --save '' \
    --dir "$SHOP_RUN" --enable-debug-command local
serve $((SHOP_PORT + 1)) "$shop/target/debug/backend"
serve "$SHOP_PORT" "$shop/target/debug/front"

wrk -t1 -c8 -d6s --latency -s "$shop/load.lua" "http://127.0.0.1:$SHOP_PORT" &
sleep 0.5
ustctl record -o "$out" --duration 5s "$@" -p "${pids[2]}" "${pids[1]}"
wait $!
